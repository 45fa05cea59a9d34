"""Convert between instants (aware, UTC) and what a zone's wall clock shows (naive).

Python compares two datetimes of one zone by their wall time, which is wrong while a clock
repeats an hour. So everything in this package compares instants.
"""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from flask_jobs.timing.refusals import Expected

SECOND = timedelta(seconds=1)

_INSTANT = Expected("an aware datetime", "one with a zone, like datetime.now(UTC)")


def as_utc(value: object) -> datetime:
    """The instant that an aware datetime names."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise _INSTANT.refuse(value)
    return value.astimezone(UTC)


def wall_time(instant: datetime, zone: ZoneInfo) -> datetime:
    """What the zone's clock shows at an instant."""
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def occurrences(wall: datetime, zone: ZoneInfo) -> tuple[datetime, ...]:
    """The instants at which the clock shows `wall`: none in a DST gap, two in an overlap."""
    by_old_offset, by_new_offset = _readings(wall, zone)
    if by_old_offset == by_new_offset:
        return (by_old_offset,)
    return (by_old_offset, by_new_offset) if by_old_offset < by_new_offset else ()


def first_reached(wall: datetime, zone: ZoneInfo) -> datetime:
    """The instant of a fixed time: its first occurrence, or the end of the gap that removes it."""
    by_old_offset, by_new_offset = _readings(wall, zone)
    if by_old_offset <= by_new_offset:
        return by_old_offset
    return clock_change(by_new_offset, by_old_offset, zone)


def clock_change(before: datetime, after: datetime, zone: ZoneInfo) -> datetime:
    """The instant at which the zone's offset changes, given an instant on each side of it."""
    old_offset = before.astimezone(zone).utcoffset()
    before, after = before.replace(microsecond=0), after.replace(microsecond=0)
    while after - before > SECOND:
        middle = (before + (after - before) / 2).replace(microsecond=0)
        if middle.astimezone(zone).utcoffset() == old_offset:
            before = middle
        else:
            after = middle
    return after


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """`wall` read with the offset before a nearby clock change, and with the one after it."""
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(UTC),
        wall.replace(tzinfo=zone, fold=1).astimezone(UTC),
    )
