"""`jobs.queues`: listing queues, and pausing them or a job for all workers."""

import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from inspect import Signature

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import Refused
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.options import JobOptions
from flask_jobs.model.pauses import Pause, Pauses, Scope
from flask_jobs.model.runs import Lane, seconds_at
from flask_jobs.model.values import validators
from flask_jobs.model.values.parameters import Parameters
from flask_jobs.store import lanes, pauses
from flask_jobs.timing import Duration

Until = Duration | datetime | None
"""When a pause ends by itself. It never makes one shorter."""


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

    def pause(self, name: str, *, until: Until = None) -> bool:
        name = validators.parse_value("name", name, validators.name)
        return self._pause(Pause(Scope.QUEUE.value, name), until)

    def resume(self, name: str) -> bool:
        this = Scope.QUEUE, validators.parse_value("name", name, validators.name)
        return self._resume(lambda db: [p for p in _unless_all(db).active if p[:2] == this])

    def pause_all(self, *, until: Until = None) -> bool:
        return self._pause(Pause(Scope.ALL.value), until)

    def resume_all(self) -> bool:
        """End every pause of a queue, a job or a key."""
        return self._resume(lambda db: [p for p in pauses.everything(db) if p.until > db.now])

    def pause_job(self, job: JobInfo, key: str = "", until: Until = None) -> bool:
        aliases = "\n".join(alias for alias in job.aliases if not alias.startswith("@"))
        return self._pause(Pause(Scope.JOB.value, job.name, key, aliases=aliases), until, job.names)

    def resume_job(self, job: JobInfo, key: str = "") -> bool:
        def find(db: Transaction) -> builtins.list[Pause]:
            _unless_all(db)
            return pauses.of_job(db, job.names, [key])

        return self._resume(find)

    def _pause(self, pause: Pause, until: Until, job_names: Sequence[str] = ()) -> bool:
        limit = validators.parse_fields({"until": until}, {"until": validators.time_limit})["until"]

        def add(db: Transaction) -> bool:
            end = seconds_at(limit, db.now) or pause.until
            ends = [other.until for other in pauses.of_job(db, job_names, [pause.key])]
            return end > max(ends, default=db.now) and pauses.add(db, pause._replace(until=end))

        is_changed = self._client.database.write(add)
        for hand_back in self._client.on_pause:
            hand_back()
        return is_changed

    def _resume(self, find: Callable[[Transaction], Sequence[Pause]]) -> bool:
        is_changed = self._client.database.write(lambda db: pauses.end(db, find(db)))
        self._client.wake()
        return is_changed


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


def _unless_all(db: Transaction) -> Pauses:
    if (paused := pauses.get(db)).everything:
        raise Refused("All queues are paused. Resume them all, and then pause what should stay so.")
    return paused
