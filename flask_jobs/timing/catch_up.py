"""Decide which of a schedule's due slots get a run."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from flask_jobs.timing.backlog import interval_backlog, searched_backlog
from flask_jobs.timing.interval import Interval
from flask_jobs.timing.triggers import Trigger

DROPPED_CAP = 1000
"""Where `Plan.dropped` stops counting, for a trigger that has to be asked slot by slot."""


class CatchUp(StrEnum):
    """What a schedule does about the slots that it missed."""

    ONCE = "once"
    ALL = "all"
    SKIP = "skip"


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

    All three are in UTC. The work grows with `limit`, and not with the number of slots missed.
    """
    if due > now:
        return Plan(slots=(), dropped=0, last_dropped=None, next_at=due)

    wanted = limit if catch_up == CatchUp.ALL else 1
    # One more than will run, since each slot is told the one before it.
    keep = wanted + 1
    if isinstance(trigger, Interval):
        backlog = interval_backlog(trigger, due, now, keep=keep)
    else:
        backlog = searched_backlog(trigger, due, now, keep=keep, count_up_to=DROPPED_CAP + wanted)

    times = backlog.latest
    slots = tuple(map(Slot, times, (previous, *times), (*times[1:], backlog.next_at)))[-wanted:]
    if catch_up == CatchUp.SKIP and now - times[-1] > grace:
        slots = ()
    dropped = backlog.count - len(slots)
    return Plan(
        slots=slots,
        dropped=dropped if isinstance(trigger, Interval) else min(dropped, DROPPED_CAP),
        last_dropped=times[-len(slots) - 1] if dropped else None,
        next_at=backlog.next_at,
    )
