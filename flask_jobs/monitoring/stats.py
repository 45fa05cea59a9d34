"""The counts and short lists behind the admin pages and the metrics. Every query is bounded."""

from collections.abc import Sequence
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import did_you_mean
from flask_jobs.model.runs import RunSummary, Stage
from flask_jobs.model.stats import Figures, Period
from flask_jobs.model.values import codec
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.store import lanes, pauses, runs, schedules, search, stats, workers
from flask_jobs.store.search import RunFilter

RECENT_RUNS = 20
_SCHEDULES_AT_ONCE = 200


def runs_by_stage(client: Client, cap: int) -> dict[Stage, int]:
    return client.database.read(runs.counts, cap)


def finished_ever(client: Client) -> Figures:
    return client.database.read(stats.total)


def over_time(client: Client, period: Period, job: str | None = None) -> dict[float, Figures]:
    """By the start of each span, oldest first."""
    jobs = client.catalog.names_of(job) if job else ()
    found = client.database.read(stats.series, period, jobs)
    return {60.0 * minute: figures for minute, figures in found.items()}


def by_job(client: Client, period: Period, only: str | None = None) -> dict[str, Figures]:
    jobs = client.catalog.names_of(only) if only else ()
    return client.database.read(stats.grouped, period, lambda job, _: _name(client, job), jobs)


def has_history(client: Client, job: str) -> bool:
    """Whether a job has runs, figures or a pause."""

    def read(db: Transaction) -> bool:
        has_runs = search.scan(db, RunFilter(jobs=[job]), 1)[0]
        if has_runs or job in pauses.get(db).jobs:
            return True
        return bool(stats.grouped(db, None, lambda *_: job, [job]))

    return client.database.read(read)


def by_queue(client: Client, period: Period) -> dict[str, Figures]:
    return client.database.read(stats.grouped, period, lambda _, queue: queue)


def ever_by_job_and_queue(client: Client) -> dict[tuple[str, str], Figures]:
    return client.database.read(stats.grouped, None, lambda job, q: (_name(client, job), q))


def _name(client: Client, job: str) -> str:
    """A job's figures include those under its former names."""
    return client.catalog.names_of(job)[0]


def last_successes(client: Client, limit: int) -> dict[str, float]:
    """When each schedule last had a run succeed."""
    return client.database.read(schedules.last_successes, limit)


class WorkerState(NamedTuple):
    record: WorkerRecord
    busy: int
    """How many runs it is executing."""
    is_late: bool


def worker_states(client: Client) -> list[WorkerState]:
    """The state of each live worker."""

    def read(db: Transaction) -> list[WorkerState]:
        busy = search.running_by_worker(db)
        return [WorkerState(w, busy.get(w.id, 0), w.is_late(db.now)) for w in workers.live(db)]

    return client.database.read(read)


def soonest_schedules(client: Client, limit: int) -> list[Schedule]:
    return [Schedule(client.catalog, s) for s in client.database.read(schedules.soonest, limit)]


def latest_runs(client: Client, found: Sequence[Schedule]) -> dict[str, list[RunSummary]]:
    """The latest runs of each of these schedules, oldest first."""
    latest: dict[str, list[RunSummary]] = {}
    for start in range(0, len(found), _SCHEDULES_AT_ONCE):
        names = [schedule.name for schedule in found[start : start + _SCHEDULES_AT_ONCE]]
        latest |= client.database.read(search.latest_of, names, RECENT_RUNS)
    return latest


def queue_warnings(client: Client, names: Sequence[str]) -> list[str]:
    """For each of these queues that no job, schedule or run of this app uses, a sentence."""
    jobs, declared = client.catalog.jobs.values(), client.catalog.declared.values()
    known = {queue for job in jobs for queue in (job.options.queue, *job.consumes)}
    known.update(filter(None, (codec.decode(fields).get("queue") for fields in declared)))

    def unused(db: Transaction) -> list[str]:
        used = stats.grouped(db, None, lambda _, queue: queue).keys() | {
            lane.queue for lane in lanes.lanes(db)
        }
        return [name for name in names if name not in known | used]

    return [
        f"No job of this app uses the queue {name!r}.{did_you_mean(name, known)}"
        for name in ([] if known.issuperset(names) else client.database.read(unused))
    ]
