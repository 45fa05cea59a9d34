"""The records of schedules, workers and releases. Times are seconds since the epoch."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from flask_jobs.model import codec
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.rules import Fields, Rule, stack


class ScheduleRecord(NamedTuple):
    """A row of the schedules table."""

    name: str
    declared: str | None = None
    """The fields from code and config, encoded. None for a schedule made at run time."""
    edits: str = "{}"
    release: str | None = None
    """The release whose declaration this is."""
    retired: bool = False
    """Whether it is no longer declared."""
    anchor: float = 0.0
    """A point on an interval's grid."""
    next_at: float | None = None
    last_slot: float | None = None
    moved_at: float = 0.0
    """When `next_at` was last worked out, which shows if the clock has since been put back."""
    untrimmed: bool = False
    """Whether it may have more history than it keeps."""

    # Copies of what the fields say, for queries.
    job: str = ""
    title: str | None = None
    event: str | None = None
    on_start: bool = False
    needs: str = ""
    """What a process must have to fire it: this very declaration, or else the job."""

    def fields(self) -> Fields:
        return stack(codec.decode(self.declared) or {}, codec.decode(self.edits))

    def rule(self) -> Rule:
        return Rule.of(self.fields())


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
    """The queues that it works, encoded. None for all."""
    threads: int
    abandoned: int
    """Threads that ran past a timeout and have still not ended."""
    lease: float
    started_at: float
    seen_at: float

    def is_live(self, now: float) -> bool:
        # A heartbeat far in the future was made before the clock was put back.
        return abs(now - self.seen_at) < self.lease

    def works(self, queue: str, reserved: Collection[str]) -> bool:
        return queue not in reserved if self.queues is None else queue in codec.decode(self.queues)


class ReleaseRecord(NamedTuple):
    """A row of the releases table: one version of an app's jobs and declared schedules."""

    id: str
    jobs: str
    """The `JobInfo.outline` for each name that it answers to, encoded."""
    schedules: str
    """The names of the schedules that it declares, encoded."""
    born_at: float = 0.0
    seen_at: float = 0.0

    def job_infos(self) -> dict[str, JobInfo]:
        return {name: JobInfo.from_outline(o) for name, o in codec.decode(self.jobs).items()}
