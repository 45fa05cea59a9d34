"""Decide which of a schedule's due slots get a run."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from .backlog import interval_backlog, searched_backlog
from .durations import parse_duration
from .interval import Interval
from .refusals import Expected
from .triggers import Trigger
from .wall_clock import as_utc

#: Where `Plan.dropped` stops counting, for a trigger that has to be asked slot by slot.
DROPPED_CAP = 1000


class CatchUp(StrEnum):
    """What a schedule does about the slots that it missed."""

    ONCE = "once"
    ALL = "all"
    SKIP = "skip"

    @classmethod
    def _missing_(cls, value: object) -> "CatchUp":
        expected = Expected("a way to catch up", '"once", "all" or "skip"')
        member = cls.__members__.get(expected.text(value).upper())
        if member is None:
            raise expected.refuse(value)
        return member


@dataclass(frozen=True)
class Slot:
    """A slot to run, with its neighbours on the trigger."""

    at: datetime
    previous: datetime | None
    next: datetime | None


@dataclass(frozen=True)
class Plan:
    """The slots to run, oldest first, the due slots that get no run, and the first one to come.

    `dropped` is exact for an `Interval`. For other triggers `DROPPED_CAP` means "at least".
    """

    slots: tuple[Slot, ...]
    dropped: int
    last_dropped: datetime | None
    next_at: datetime | None


def plan_slots(
    trigger: Trigger,
    *,
    due: datetime,
    now: datetime,
    previous: datetime | None,
    catch_up: CatchUp,
    limit: int,
    grace: timedelta,
) -> Plan:
    """Plan the slots from `due`, the stored next one, up to `now`. `previous` came before `due`.

    The work grows with `limit`, and not with the number of slots missed.
    """
    due, now, catch_up = as_utc(due), as_utc(now), CatchUp(catch_up)
    previous = None if previous is None else as_utc(previous)
    if type(limit) is not int or limit < 1:
        raise Expected("a catch-up limit", "a whole number above zero, like 100").refuse(limit)
    if due > now:
        return Plan(slots=(), dropped=0, last_dropped=None, next_at=due)

    wanted = limit if catch_up is CatchUp.ALL else 1
    # One more than will run, since each slot is told the one before it.
    keep = wanted + 1
    if isinstance(trigger, Interval):
        backlog = interval_backlog(trigger, due, now, keep=keep)
    else:
        backlog = searched_backlog(trigger, due, now, keep=keep, count_up_to=DROPPED_CAP + wanted)

    times = backlog.latest
    slots = tuple(map(Slot, times, (previous, *times), (*times[1:], backlog.next_at)))[-wanted:]
    if catch_up is CatchUp.SKIP and now - times[-1] > parse_duration(grace):
        slots = ()
    dropped = backlog.count - len(slots)
    return Plan(
        slots=slots,
        dropped=dropped if isinstance(trigger, Interval) else min(dropped, DROPPED_CAP),
        last_dropped=times[-len(slots) - 1] if dropped else None,
        next_at=backlog.next_at,
    )
