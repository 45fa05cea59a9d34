"""The records of a run, its attempts and its messages. Times are seconds since the epoch."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import IntEnum, StrEnum, auto
from typing import Any, NamedTuple, overload

from flask_jobs import clock
from flask_jobs.model.limits import CRASHES_BEFORE_ALONE
from flask_jobs.model.steps import StepRecord
from flask_jobs.model.values import codec


class State(StrEnum):
    """Where a run is. Each member equals its word."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Stage(StrEnum):
    """The stored state, which tells three kinds of `queued` apart."""

    READY = "ready"
    LATER = "later"
    """Its time has not come."""
    BLOCKED = "blocked"
    """It has holds: it waits for other runs, for a notification, or for its event's listener."""
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


QUEUED_STAGES = (Stage.READY, Stage.LATER, Stage.BLOCKED)
RETRYABLE_STAGES = (Stage.FAILED, Stage.CANCELLED, Stage.SKIPPED)
ENDED_STAGES = (Stage.SUCCEEDED, *RETRYABLE_STAGES)

_STATES = {state.value: state for state in State} | dict.fromkeys(QUEUED_STAGES, State.QUEUED)


class Ending(StrEnum):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    """Its worker was told to stop."""
    LOST = "lost"
    """Its worker fell silent for a lease."""
    UNSTARTED = "unstarted"
    """It was claimed and handed back."""
    WAITING = "waiting"
    """It reached a wait, or raised `Snooze`."""


PAST_DEADLINE = "It did not end by its deadline."
DROPPED_RESULT = "null"
"""Stands for a result that could not be stored. It reads as None, which is stored as no text."""


class RunRecord(NamedTuple):
    """A row of the runs table. A tuple, because a worker builds several for every run."""

    id: str
    job: str
    arguments: str
    shape: str
    queue: str = "default"
    priority: int = 0
    stage: str = "ready"
    enqueued_at: float = 0.0
    run_at: float = 0.0
    kept_for: float | None = None
    """Seconds to keep it once finished. None leaves that to its schedule's `keep_last`."""

    name: str | None = None
    category: str | None = None
    key: str | None = None
    meta: str | None = None
    site: str | None = None
    sensitive: bool = False
    fingerprint: str | None = None
    """Identifies a `unique` call until it is first claimed."""
    once: str | None = None
    """Its job's name and its idempotency key."""

    schedule: str | None = None
    event: str | None = None
    slot: float | None = None
    previous_slot: float | None = None
    next_slot: float | None = None
    missed: int = 0
    serial: bool = False
    backfill: bool = False
    retry: str | None = None
    """The `[attempts, retry_in]` of its schedule or of `using()`, encoded."""

    attempt: int = 0
    forgiven: int = 0
    """Attempts that do not count towards `attempts`: those that count against a step, and those
    before a retry by hand, or before it got past `depth`."""
    depth: int = 0
    """How many steps and waits it had got through at its furthest failure."""
    round: int = 0
    """Goes up whenever it forgets steps, so that those get new keys."""
    claims: int = 0
    """Goes up with every claim and never down, so it tells whose claim is the current one."""
    crashes: int = 0
    worker: str | None = None
    ahead: bool = False
    """Claimed before a thread was free, and not known to have started."""
    at_most_once: bool = False
    cancel_requested: bool = False

    started_at: float | None = None
    """When its latest attempt or wake began."""
    began_at: float | None = None
    worked: float = 0.0
    """For a workflow that has paused or failed: its first start, and its seconds of work since."""
    finished_at: float | None = None
    kept_until: float | None = None
    result: str | None = None
    error: str | None = None
    progress: str | None = None
    checkpoint: str | None = None
    message_count: int = 0
    options: str | None = None
    """Those of `using()` that no other field tells, encoded."""
    parent: str | None = None
    parent_step: int | None = None
    """The run that gathers it, and the number of that gather."""
    at_step: int | None = None
    """The step that it waits at, until it is next claimed, or that it has failed at."""
    start_by: float | None = None
    """When it expires, if it has not started by then."""
    deadline: float | None = None
    """When it fails, if it has not ended by then. The option of this name has it as given."""

    @property
    def claim_id(self) -> "ClaimId":
        return self.id, self.claims, self.started_at

    @property
    def state(self) -> State:
        return _STATES[self.stage]

    @property
    def is_waiting(self) -> bool:
        """Whether it has begun, and waits for a time, a notification or its children."""
        return bool(self.at_step) and self.stage in (Stage.LATER, Stage.BLOCKED)

    def option(self, name: str) -> Any:
        return codec.decode(self.options).get(name) if self.options else None

    def with_options(self, **changes: Any) -> "RunRecord":
        """None removes one."""
        merged = (codec.decode(self.options) or {}) | changes
        kept = {name: value for name, value in merged.items() if value is not None}
        return self._replace(options=codec.encode(kept, "the options") if kept else None)

    def with_defaults(self, options: Mapping[str, Any]) -> "RunRecord":
        """With those of these options that it lacks, and the deadline that they give it."""
        if not options:
            return self
        run = self.with_options(**{**options, **(codec.decode(self.options) or {})})
        return run._replace(deadline=run.deadline or seconds_at(run.option("deadline"), run.run_at))

    @property
    def seconds_of_work(self) -> float | None:
        """Once it has ended: all of a workflow's, without its waits, or else the last attempt's."""
        if not (self.started_at and self.finished_at):
            return None
        return self.worked if self.began_at else self.finished_at - self.started_at

    @property
    def version(self) -> str:
        """It differs once the run has started, been woken, ended or been retried."""
        return f"{self.state}-{self.claims}-{int(self.is_waiting)}-{self.finished_at or 0:.6f}"

    @property
    def is_skipped_slot(self) -> bool:
        return self.stage == Stage.SKIPPED and self.slot is not None


ClaimId = tuple[str, int, float | None]
"""A run, the number of a claim on it, and its time, since a restore makes numbers repeat."""


class Outcome(NamedTuple):
    """What became of a claim."""

    run: RunRecord
    ending: Ending
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    retry_in: float | None = None
    """Seconds until the next attempt, if there is to be one."""
    ended: float | None = None
    """By `clock.monotonic()`, since an outcome may wait through an outage to be stored."""
    seconds: float | None = None
    at_step: int | None = None
    depth: int = 0
    is_forgiven: bool = False
    """Whether the failure counts against a step, and not against the run."""
    starts_over: tuple[str, str] | None = None
    """The shape and the arguments with which the run is to begin again."""

    @property
    def is_of_a_workflow(self) -> bool:
        """Whether the job, which has not succeeded, had come to a step or a wait."""
        return self.at_step is not None or self.depth > 0


class AttemptRecord(NamedTuple):
    """A row of the attempts table, which holds those that did not succeed."""

    run: str
    claim: int
    number: int
    worker: str | None
    started_at: float
    finished_at: float
    ending: str
    error: str | None
    traceback: str | None


class MessageRecord(NamedTuple):
    """A row of the messages table."""

    run: str
    number: int
    at: float
    kind: str
    level: str
    text: str
    data: str | None
    attempt: int | None = None
    step: str | None = None


class Report(NamedTuple):
    """What a running job has reported since the last time."""

    run: RunRecord
    """With the latest progress and message count."""
    messages: list[MessageRecord]
    progressed: bool
    steps: list[StepRecord]
    """Those that have begun, and are not stored yet."""


class Lane(NamedTuple):
    """The ready runs that share a job, queue and shape, and all have a key or all have none.

    A run that must go alone, after two crashes, has a lane to itself, so that no other hides it.
    The fields from `first_id` on describe the run at its front.
    """

    lane: str
    job: str
    queue: str
    shape: str
    first_id: str
    first_key: str | None
    run_at: float
    crashes: int
    priority: int

    @property
    def goes_alone(self) -> bool:
        return self.crashes >= CRASHES_BEFORE_ALONE


class Candidate(NamedTuple):
    """A ready run. Candidates sort in the order in which they should start."""

    rank: int
    """Its priority, negated."""
    run_at: float
    id: str
    lane: str
    key: str | None
    claims: int


class RunSummary(NamedTuple):
    """How one of a schedule's runs went."""

    id: str
    stage: str
    seconds: float | None
    finished_at: float | None

    @property
    def state(self) -> str:
        return _STATES[self.stage].value


class _Ids:
    """Makes ids that sort by time, in this process strictly, and cannot be guessed."""

    last = 0

    def __call__(self) -> str:
        self.last = tick = max(self.last + 1, int(clock.now() * 1e6))
        return f"{tick:013x}{os.urandom(6).hex()}"


new_id = _Ids()
LAST_ID = "~"
"""Sorts after every id."""


@overload
def to_datetime(seconds: float) -> datetime: ...
@overload
def to_datetime(seconds: float | None) -> datetime | None: ...
def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def to_seconds(moment: datetime | None) -> float | None:
    return None if moment is None else moment.timestamp()


def seconds_at(limit: timedelta | datetime | None, now: float) -> float | None:
    """A moment, or a duration from now, as a stored time."""
    return now + limit.total_seconds() if isinstance(limit, timedelta) else to_seconds(limit)


class Obstacle(IntEnum):
    """What can keep a queued run from starting. The higher it is, the more checks it has passed."""

    HELD = auto()
    NOT_DUE = auto()
    PAUSED = auto()

    # Between a run and one worker.
    NO_WORKER = auto()
    NO_JOB = auto()
    OTHER_PARAMETERS = auto()
    NOT_DECLARED = auto()
    OTHER_HOST = auto()
    OTHER_QUEUE = auto()

    # Between a run and other runs.
    SCHEDULE = auto()
    """Its schedule's runs go one at a time, and another is next."""
    ORDERED = auto()
    CONCURRENCY = auto()
    RATE = auto()
