"""The `start` and `end` of a schedule: a day, or a date and time, with or without a zone."""

import re
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from flask_jobs.timing.refusals import Expected
from flask_jobs.timing.time_of_day import parse_time_of_day
from flask_jobs.timing.zones import as_utc, first_reached

_BOUND = Expected("a date", 'text like "2030-01-31" or "2030-01-31 09:00"')
_FORM = re.compile(r"(\d{4})-(\d{1,2})-(\d{1,2})(?:[ T](.+))?", re.ASCII | re.IGNORECASE)


def parse_bound(value: object) -> date:
    bound = value if isinstance(value, date) else _read(value)
    if not 1970 <= bound.year <= 9000:
        raise _BOUND.refuse(value, "the year is not between 1970 and 9000")
    return bound


def moment_of(bound: date, zone: ZoneInfo, *, is_end: bool) -> datetime:
    """In UTC. A day begins at its midnight, and ends just before the next."""
    if isinstance(bound, datetime):
        return as_utc(bound) if bound.tzinfo else first_reached(bound, zone)
    day = bound + timedelta(days=1) if is_end else bound
    midnight = first_reached(datetime.combine(day, time()), zone)
    return midnight - timedelta(microseconds=1) if is_end else midnight


def _read(value: object) -> date:
    text = _BOUND.text(value)
    if not (form := _FORM.fullmatch(text)):
        raise _BOUND.refuse(value)
    try:
        day = date(*map(int, form.groups()[:3]))
        # An offset or a fraction of a second, which `parse_time_of_day` does not read.
        if form[4] and re.search(r"[Z+-]|:\d\d:\d\d\.", form[4]):
            return datetime.fromisoformat(text)
    except ValueError:
        raise _BOUND.refuse(value) from None
    return datetime.combine(day, parse_time_of_day(form[4])) if form[4] else day
