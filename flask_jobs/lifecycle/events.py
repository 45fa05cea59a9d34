"""What can happen to a run. `transitions` says at which stages each can, and what it does there."""

from dataclasses import dataclass

from flask_jobs.model.runs import Outcome, RunRecord


@dataclass(slots=True)
class Event:
    pass


Change = tuple[RunRecord, Event]
"""A run, and what has happened to it."""


# Before a run starts.


@dataclass(slots=True)
class Delay(Event):
    until: float


@dataclass(slots=True)
class BringForward(Event):
    """An operator wants it now, although it is due later."""


@dataclass(slots=True)
class Block(Event):
    """It has been given a hold."""


@dataclass(slots=True)
class Unblock(Event):
    """Its last hold has been released."""

    keeps_run_at: bool = False
    """Whether it stays ahead of the runs that became ready while it was blocked."""


# Its attempts.


@dataclass(slots=True)
class AttemptEnded(Event):
    outcome: Outcome
    started_at: float
    """When the job began, which may be a while after the claim."""
    at: float
    waits_until: float | None = None
    """If it ended at a wait that is not over: the end of that wait, or infinity if it has holds."""


@dataclass(slots=True)
class WaitOver(Event):
    pass


# Other ways to end, and to begin again.


@dataclass(slots=True)
class Cancel(Event):
    reason: str | None = None


@dataclass(slots=True)
class WithdrawCancel(Event):
    """Its parent is retried before it has stopped."""


@dataclass(slots=True)
class Skip(Event):
    reason: str


@dataclass(slots=True)
class GiveUp(Event):
    """It is to fail with no further attempt."""

    error: str


@dataclass(slots=True)
class Revive(Event):
    """It is retried by hand."""

    is_held: bool
    gathered_in: int | None = None
    """The `round` of a gather that has given its parent this child's ending."""


@dataclass(slots=True)
class Rewind(Event):
    """It is retried by hand from one of its steps, however it has ended."""

    gathered_in: int | None = None
