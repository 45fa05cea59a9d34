"""Find the latest of a trigger's due slots without visiting all of them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from flask_jobs.timing.interval import Interval
from flask_jobs.timing.triggers import Trigger, slots_after
from flask_jobs.timing.wall_clock import SECOND

_EPOCH = datetime(1969, 12, 30, tzinfo=UTC)
_RESOLUTION = timedelta(microseconds=1)


@dataclass(frozen=True)
class Backlog:
    """The slots that are due: the latest few, oldest first, how many there are, and the next."""

    latest: tuple[datetime, ...]
    count: int
    next_at: datetime | None


def interval_backlog(trigger: Interval, due: datetime, now: datetime, *, keep: int) -> Backlog:
    """The slots from `due` to `now`, counted by arithmetic."""
    indexes = range(trigger.index_at(due) + 1, trigger.index_at(now) + 1)
    latest = (due, *map(trigger.slot, indexes[-keep:]))[-keep:]
    return Backlog(latest, 1 + len(indexes), trigger.slot(indexes.stop))


def searched_backlog(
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
