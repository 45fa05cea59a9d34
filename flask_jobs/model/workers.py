"""The records of workers and releases. Times are seconds since the epoch."""

import functools
from enum import StrEnum
from typing import NamedTuple

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.values import codec


class Activity(StrEnum):
    """What a worker is doing."""

    WORKING = "working"
    RESTING = "resting"
    """In request mode, between requests."""
    STOPPING = "stopping"


class WorkerRecord(NamedTuple):
    """A row of the workers table."""

    id: str
    host: str
    pid: int
    kind: str
    """What drives it: timer, request, worker, tick, celery, or command for `flask jobs run`."""
    activity: str
    release: str
    queues: str | None
    """The queues that it works, encoded. None for all that are not reserved."""
    threads: int
    """How many runs it executes at once, those under `JOBS_ASYNC_RUNS` included."""
    abandoned: int
    """Threads that ran past a timeout and have still not ended."""
    lease: float
    started_at: float
    seen_at: float
    reserved_queues: str = "[]"
    """The queues that its app leaves to Celery, encoded."""
    moved_at: float | None = None
    """When it last had room for a run, or one of its runs began, ended or reported."""
    blocked_by: str | None = None
    """The async job that is blocking its event loop."""
    queue_threads: str = "{}"
    """Its `JOBS_QUEUE_THREADS`, encoded."""

    def is_live(self, now: float) -> bool:
        # A heartbeat far in the future was made before the clock was put back.
        return abs(now - self.seen_at) < self.lease

    def is_late(self, now: float) -> bool:
        """Whether it has missed two heartbeats, although its lease may not have lapsed."""
        is_silent = now - self.seen_at > 2 * heartbeat_interval(self.lease) + 1
        return is_silent and self.activity != Activity.RESTING


def heartbeat_interval(lease: float) -> float:
    return min(lease / 4, 5.0)


class ReleaseRecord(NamedTuple):
    """A row of the releases table: one version of an app's jobs and declared schedules."""

    id: str
    jobs: str
    """The `JobInfo.outline` for each name that it answers to, encoded."""
    schedules: str
    """The names of the schedules that it declares, and their `argument_name`, encoded."""
    born_at: float = 0.0
    seen_at: float = 0.0

    def job_infos(self) -> dict[str, JobInfo]:
        return _job_infos(self.jobs)


@functools.lru_cache(maxsize=16)
def _job_infos(jobs: str) -> dict[str, JobInfo]:
    return {name: JobInfo.from_outline(outline) for name, outline in codec.decode(jobs).items()}
