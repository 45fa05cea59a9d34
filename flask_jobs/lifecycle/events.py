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
class Hold(Event):
    """It has so many more things to wait for: prerequisites, or its gather's other children."""

    count: int


@dataclass(slots=True)
class Release(Event):
    """So many of those are out of its way."""

    count: int


@dataclass(slots=True)
class ListenerAway(Event):
    """The listener whose event made it is paused, or has no worker."""


@dataclass(slots=True)
class ListenerBack(Event):
    pass


# Its attempts.


@dataclass(slots=True)
class AttemptEnded(Event):
    outcome: Outcome
    at: float
    waits_until: float | None = None
    """If it ended at a wait that is not over: the end of that wait, which may be infinity."""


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
    """It is retried by hand, and has so many things to wait for."""

    holds: int
    is_listener_away: bool = False
