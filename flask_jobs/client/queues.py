"""`jobs.queues`: listing queues, and pausing them or a job for all workers."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature

from flask_jobs.client.client import Client
from flask_jobs.model import validators
from flask_jobs.model.errors import Refused
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Lane
from flask_jobs.store import lanes, pauses
from flask_jobs.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    depth: int
    """Ready runs, counted up to a cap."""
    waiting: float
    """Seconds that the run at its front has been ready."""
    paused: bool


class Queues:
    """A pause lets running attempts finish and enqueuing go on. Each returns whether it changed."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def list(self) -> builtins.list[Queue]:
        """Those that a job of this app uses, that have ready runs, or that are paused."""
        known = {job.options.queue for job in self._client.catalog.jobs.values()}
        return self._client.database.read(
            lambda db: measure(db, lanes.lanes(db), pauses.get(db), COUNT_CAP, known)
        )

    def pause(self, name: str) -> bool:
        name = validators.parse_value("name", name, validators.name)
        before = self._change(lambda p: p._replace(queues=p.queues | {name}))
        return name not in before.queues

    def resume(self, name: str) -> bool:
        name = validators.parse_value("name", name, validators.name)
        before = self._change(lambda p: _unless_all(p)._replace(queues=p.queues - {name}))
        return name in before.queues

    def pause_all(self) -> bool:
        before = self._change(lambda p: p._replace(everything=True))
        return not before.everything

    def resume_all(self) -> bool:
        """End every pause of a queue or a job."""
        before = self._change(lambda p: Pauses(resumed=p.resumed))
        return bool(before.describe())

    def pause_job(self, job: JobInfo) -> bool:
        before = self._change(lambda p: p.with_job(job.name, job.aliases))
        return not before.of_job(job.names)

    def resume_job(self, job: JobInfo) -> bool:
        before = self._change(lambda p: _unless_all(p).without_job(job.names))
        return bool(before.of_job(job.names))

    def _change(self, changed: Callable[[Pauses], Pauses]) -> Pauses:
        """Returns the pauses as they were before."""
        before = self._client.database.write(pauses.change, changed)
        self._client.wake()
        return before


def job_called(client: Client, name: str) -> JobInfo:
    """A job of this app, or one that only other workers have."""
    name = validators.parse_value("job", name, validators.name)
    return client.database.read(client.catalog.find, name) or client.catalog.job(name)


def job_to_pause_or_resume(client: Client, name: str) -> JobInfo:
    """Like `job_called`, but one that is paused may have left the code since."""
    name = validators.parse_value("job", name, validators.name)
    if name not in client.catalog.jobs and name in read_pauses(client).jobs:
        return JobInfo(name, (), Parameters(Signature()), JobOptions())
    return job_called(client, name)


def read_pauses(client: Client) -> Pauses:
    return client.database.read(pauses.get)


def measure(
    db: Transaction, ready: list[Lane], paused: Pauses, cap: int, also: set[str]
) -> list[Queue]:
    """The queues of these lanes, the paused ones, and those in `also`."""
    names = sorted({*also, *paused.queues, *(lane.queue for lane in ready)})
    depths, waits = dict.fromkeys(names, 0), dict.fromkeys(names, 0.0)
    for lane in ready:
        depths[lane.queue] += lanes.depth(db, lane.lane, cap - depths[lane.queue])
        waits[lane.queue] = max(waits[lane.queue], db.now - lane.run_at)
    return [Queue(n, depths[n], waits[n], bool(paused.holding(n, ()))) for n in names]


def _unless_all(paused: Pauses) -> Pauses:
    if paused.everything:
        raise Refused("All queues are paused. Resume them all, and then pause what should stay so.")
    return paused
