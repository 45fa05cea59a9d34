"""Time zones: finding one by its name, and reading its wall clock."""

import difflib
import io
import re
import struct
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from flask_jobs.timing.refusals import Expected

_ZONE = Expected("a time zone", 'an IANA name like "Europe/Berlin" or "UTC"')

_NO_ABBREVIATIONS = "an abbreviation does not say when daylight saving applies"
_FIXED_ABBREVIATIONS = ("EST", "MST", "HST")
"""IANA has these, but "EST" stays at UTC-5 in summer, which few who write it expect."""
_OFFSET = re.compile(r"(?:gmt|utc)?(?P<hours>[+-][0-9]{1,2})(?::?(?P<minutes>[0-9]{2}))?")

# A TZif file (RFC 8536) with no transitions and one local time type, at offset zero.
_UTC_FILE = struct.pack(">4s16x6l lBB 4s", b"TZif", 0, 0, 0, 0, 1, 4, 0, 0, 0, b"UTC")


def parse_zone(value: object) -> ZoneInfo:
    """Read an IANA name in any letter case, a `ZoneInfo`, or `datetime.UTC`."""
    if isinstance(value, ZoneInfo):
        if value.key is None:
            raise _ZONE.refuse(value, "it has no name to be stored under")
        return value
    zone = stored_zone("UTC" if value is UTC else _ZONE.text(value))
    if zone.key in _FIXED_ABBREVIATIONS:
        raise _ZONE.refuse(value, _NO_ABBREVIATIONS)
    return zone


def stored_zone(text: str) -> ZoneInfo:
    """The zone of a name that has been accepted before, perhaps by an earlier release."""
    name = text.lower().replace(" ", "_")
    if name == "utc":
        return _utc()
    if name not in _names():
        raise _ZONE.refuse(text, _advice(name))
    return ZoneInfo(_names()[name])


@cache
def _utc() -> ZoneInfo:
    try:
        return ZoneInfo("UTC")
    except ZoneInfoNotFoundError:
        # Slim container images have no zone database, and the default zone must work there.
        return ZoneInfo.from_file(io.BytesIO(_UTC_FILE), key="UTC")


@cache
def _names() -> dict[str, str]:
    # Some systems list "localtime", which would mean another zone on each host.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _advice(name: str) -> str:
    if not _names():
        return "this machine has no time zone database (pip install tzdata)"
    if len(name) <= 4 and name.endswith("t"):  # The nearest spelling may be a continent away.
        return _NO_ABBREVIATIONS
    if offset := _OFFSET.fullmatch(name.replace("_", "")):
        advice = "an offset does not say when daylight saving applies"
        fixed = f"etc/gmt{-int(offset['hours']):+}"
        if fixed in _names() and not int(offset["minutes"] or 0):
            advice += (
                f" (for that offset all year there is {_names()[fixed]}, whose sign is reversed)"
            )
        return advice
    cities = {key.rpartition("/")[2]: full_name for key, full_name in sorted(_names().items())}
    known = cities | _names()
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return f"did you mean {known[close[0]]!r}?" if close else ""


# Convert between instants (aware, UTC) and what a zone's wall clock shows (naive).
#
# Python compares two datetimes of one zone by their wall time, which is wrong while a clock
# repeats an hour. So everything in this package compares instants.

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
