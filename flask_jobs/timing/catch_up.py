"""Decide which of a schedule's due slots get a run."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from flask_jobs.timing.triggers import Interval, Trigger, slots_after
from flask_jobs.timing.zones import SECOND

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
        backlog = _interval_backlog(trigger, due, now, keep=keep)
    else:
        backlog = _searched_backlog(trigger, due, now, keep=keep, count_up_to=DROPPED_CAP + wanted)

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


# Find the latest of a trigger's due slots without visiting all of them.

_EPOCH = datetime(1969, 12, 30, tzinfo=UTC)
_RESOLUTION = timedelta(microseconds=1)


@dataclass(frozen=True)
class Backlog:
    """The slots that are due: the latest few, oldest first, how many there are, and the next."""

    latest: tuple[datetime, ...]
    count: int
    next_at: datetime | None


def _interval_backlog(trigger: Interval, due: datetime, now: datetime, *, keep: int) -> Backlog:
    """The slots from `due` to `now`, counted by arithmetic."""
    indexes = range(trigger.index_at(due) + 1, trigger.index_at(now) + 1)
    latest = (due, *map(trigger.slot, indexes[-keep:]))[-keep:]
    return Backlog(latest, 1 + len(indexes), trigger.slot(indexes.stop))


def _searched_backlog(
    trigger: Trigger, due: datetime, now: datetime, *, keep: int, count_up_to: int
) -> Backlog:
    """The slots from `due` to `now`. A count above `count_up_to` is only a lower bound."""
    slots, next_at = _walk(trigger, due, now, most=count_up_to)
    if _cut_short(next_at, now):
        last_slots, next_at = _walk_the_end(trigger, slots[-1], now, keep=keep)
        slots += last_slots
    return Backlog((due, *slots)[-keep:], 1 + len(slots), next_at)


def slot_before(trigger: Trigger, moment: datetime) -> datetime | None:
    """The last slot before a moment, if there was one since 1970."""
    slots, _ = _walk_the_end(trigger, _EPOCH, moment - _RESOLUTION, keep=1)
    return slots[-1] if slots else None


def _walk_the_end(
    trigger: Trigger, after: datetime, now: datetime, *, keep: int
) -> tuple[list[datetime], datetime | None]:
    """The last `keep` or more slots up to `now`, or all of those after `after` if they are fewer.

    A trigger only looks forward, so this looks for a window before `now` that holds enough slots
    and not too many: doubling it until it does, and bisecting if that overshoots.
    """
    whole = now - after
    too_narrow, too_wide = timedelta(0), None
    window = min(SECOND, whole)
    while True:
        slots, next_at = _walk(trigger, now - window, now, most=3 * keep)
        if _cut_short(next_at, now):
            too_wide = window
        elif len(slots) >= keep or window == whole:
            return slots, next_at
        else:
            too_narrow = window

        if too_wide is None:
            window = min(2 * window, whole)
        elif too_wide - too_narrow > _RESOLUTION:
            window = (too_narrow + too_wide) / 2
        else:
            # Only a trigger whose answers contradict each other gets here.
            return [], next(slots_after(trigger, now), None)


def _walk(
    trigger: Trigger, after: datetime, now: datetime, *, most: int
) -> tuple[list[datetime], datetime | None]:
    """At most `most` slots after `after` and up to `now`, and the slot that follows them."""
    slots: list[datetime] = []
    for slot in slots_after(trigger, after):
        if slot > now or len(slots) == most:
            return slots, slot
        slots.append(slot)
    return slots, None


def _cut_short(following: datetime | None, now: datetime) -> bool:
    return following is not None and following <= now
