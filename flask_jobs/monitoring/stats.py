"""The counts and short lists behind the admin pages and the metrics. Every query is bounded."""

from collections.abc import Sequence
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.model.runs import RunSummary, Stage, Tally
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.store import runs, schedules, search, stats, workers
from flask_jobs.store.transaction import Transaction


def runs_by_stage(client: Client, cap: int) -> dict[Stage, int]:
    return client.database.read(runs.counts, cap)


def finished_ever(client: Client) -> Tally:
    return client.database.read(stats.total)


def finished_over_time(client: Client, minutes: int, count: int) -> list[tuple[float, Tally]]:
    """The start and tally of the last `count` spans of so many minutes, oldest first."""
    return client.database.read(stats.series, minutes, count)


class WorkerState(NamedTuple):
    record: WorkerRecord
    busy: int
    """How many runs it is executing."""
    is_late: bool


def worker_states(client: Client) -> list[WorkerState]:
    """Those of the live workers."""

    def read(db: Transaction) -> list[WorkerState]:
        busy = search.running_by_worker(db)
        return [WorkerState(w, busy.get(w.id, 0), w.is_late(db.now)) for w in workers.live(db)]

    return client.database.read(read)


def soonest_schedules(client: Client, limit: int) -> list[Schedule]:
    return [Schedule(client.catalog, s) for s in client.database.read(schedules.soonest, limit)]


def latest_runs(client: Client, names: Sequence[str], limit: int) -> dict[str, list[RunSummary]]:
    """The latest runs of each of these schedules, oldest first."""
    return client.database.read(search.latest_of, names, limit)
