"""The records of a run's steps and notifications. Times are seconds since the epoch."""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple, Self

SNOOZED = 0
"""The `at_step` of a run that has raised `Snooze`. Steps count from 1."""


class Kind(StrEnum):
    """Which method of `current_run` made a step."""

    STEP = "step"
    WAIT = "wait"
    WAIT_FOR = "wait_for"
    GATHER = "gather"


class StepState(StrEnum):
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """For good, so every replay raises `StepFailed`."""
    RETRYING = "retrying"
    """It has failed, and the next attempt calls it again."""
    RUNNING = "running"
    """Stored with the job's next report, so a quick step never has this state."""
    INTERRUPTED = "interrupted"
    """Its attempt has ended while it ran, as by a timeout or a crash."""
    COMMITTING = "committing"
    """Its session was about to commit. Only its marker tells whether it did."""
    TIMED_OUT = "timed out"


class StepRecord(NamedTuple):
    """A row of the steps table."""

    run: str
    number: int
    kind: str
    name: str
    occurrence: int = 1
    """Tells apart the waits of a run for one topic."""
    inside: int | None = None
    """The number of the step whose function has made this one."""
    round: int = 0
    """That of its run when it began. A gather's goes up whenever it is to be counted again."""
    follows_timeout: bool = False
    """Whether it began after an asyncio timeout had expired around or beside an earlier step."""
    state: str = StepState.WAITING.value
    started_at: float = 0.0
    finished_at: float | None = None
    """Set once its outcome is final."""
    position: int | None = None
    """Where its last outcome came among those of its run."""
    elapsed: float = 0.0
    """Seconds for which the attempt had run by then. Of several tries, the most."""
    tries: int = 0
    """Those that have failed."""
    last_begun: int = 0
    """The highest number in its run when its last outcome came."""
    until: float | None = None
    children: int = 0
    marker: str | None = None
    marker_database: str | None = None
    """For a step with `session=`: the id of its marker, and the app's database that has it."""
    error: str | None = None
    traceback: str | None = None
    checkpoint: str | None = None
    result: str | None = None

    @property
    def is_stored(self) -> bool:
        return bool(self.started_at)

    def finished(self, state: StepState, now: float, result: str | None = None) -> "StepRecord":
        return self._replace(state=state.value, finished_at=now, result=result)


class Endings(NamedTuple):
    """How many of a gather's children have ended in each way. A skipped one counts as cancelled."""

    succeeded: int
    failed: int
    cancelled: int

    @classmethod
    def of(cls, stages: Counter[str]) -> Self:
        return cls(stages["succeeded"], stages["failed"], stages["cancelled"] + stages["skipped"])


class Notification(NamedTuple):
    """A row of the notifications table, which holds those that are unread, and its `once`."""

    id: str
    run: str
    topic: str
    at: float
    value: str | None
    once: str | None = None
