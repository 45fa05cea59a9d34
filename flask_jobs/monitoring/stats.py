"""The counts and short lists behind the admin pages and the metrics. Every query is bounded."""

from collections.abc import Sequence

from flask_jobs.client.client import Client
from flask_jobs.model.runs import RunSummary, Stage, Tally
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.store import runs, schedules, search, stats, workers


def runs_by_stage(client: Client, cap: int) -> dict[Stage, int]:
    return client.database.read(runs.counts, cap)


def finished_ever(client: Client) -> Tally:
    return client.database.read(stats.total)


def finished_over_time(client: Client, minutes: int, count: int) -> list[tuple[float, Tally]]:
    """The start and tally of the last `count` spans of so many minutes, oldest first."""
    return client.database.read(stats.series, minutes, count)


def busy_threads(client: Client) -> dict[WorkerRecord, int]:
    """Each live worker, and how many runs it is executing."""
    busy = client.database.read(search.running_by_worker)
    return {worker: busy.get(worker.id, 0) for worker in client.database.read(workers.live)}


def soonest_schedules(client: Client, limit: int) -> list[Schedule]:
    return [Schedule(client.catalog, s) for s in client.database.read(schedules.soonest, limit)]


def latest_runs(client: Client, names: Sequence[str], limit: int) -> dict[str, list[RunSummary]]:
    """The latest runs of each of these schedules, oldest first."""
    return client.database.read(search.latest_of, names, limit)
