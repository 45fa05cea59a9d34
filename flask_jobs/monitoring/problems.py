"""What the health check can find wrong."""

from dataclasses import dataclass
from enum import StrEnum


class Fault(StrEnum):
    DATABASE = "database"
    NO_WORKER = "no_worker"
    LATE_SCHEDULE = "late_schedule"
    STALLED = "stalled"
    OVERDUE = "overdue"
    NO_CODE = "no_code"
    ABANDONED_THREAD = "abandoned_thread"
    NO_JOBS = "no_jobs"
    BAD_CONFIG = "bad_config"
    FAILED_RUNS = "failed_runs"
    FAILING_DUTY = "failing_duty"
    HELD_EVENTS = "held_events"
    BLOCKED_LOOP = "blocked_loop"
    SKIPPED_DECORATOR = "skipped_decorator"


_NOT_OUTAGES = (
    Fault.FAILED_RUNS,
    Fault.NO_JOBS,
    Fault.HELD_EVENTS,
    Fault.SKIPPED_DECORATOR,
)


@dataclass(frozen=True, slots=True)
class Problem:
    fault: Fault
    text: str
    advice: str
    job: str | None = None
    schedule: str | None = None

    @property
    def is_outage(self) -> bool:
        """Whether work is not getting done. The others need a look, but they stop nothing."""
        return self.fault not in _NOT_OUTAGES


@dataclass(frozen=True, slots=True)
class Health:
    """What `jobs.health()` returns."""

    ok: bool
    """Whether work is getting done, so that none of its problems is an outage."""
    problems: list[Problem]
