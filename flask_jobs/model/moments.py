"""Reads a date and time as an operator types it."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from flask_jobs.model.limits import LATE_AFTER
from flask_jobs.timing import parse_duration, parse_time_of_day

# The weekday, the zone's abbreviation and "(in 5m)" are there as our own commands print them.
_FORM = re.compile(
    r"(?:(?:(?P<weekday>[a-z]{3}) )?(?P<day>[12]\d{3}-\d{1,2}-\d{1,2}))?[ t]?"
    r"(?P<clock>\d{1,2}(?:[:.]\d\d(?::\d\d)?)?(?: ?[ap]\.?m\.?)?)??"
    r"(?P<fraction>(?<=:\d\d:\d\d)\.\d+)?"
    r" ?(?:(?P<offset>z|utc|[+-]\d\d(?::?\d\d)?)|(?P<abbreviation>[a-z]{3,5}))?(?: \(.*\))?",
    re.IGNORECASE | re.ASCII,
)
_COMPACT_ISO = re.compile(r"[12]\d{3}-?\d\d-?\d\dT\d+(?![.\d])")
"""Such as 20300131T0900."""


def read_moment(text: str, now: datetime) -> datetime:
    """Without an offset it is in the zone of `now`. A time alone is its next occurrence."""
    form = _FORM.fullmatch(" ".join(text.split()))
    text = text.strip()
    if not form and _COMPACT_ISO.match(text):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else _unambiguous(moment.replace(tzinfo=now.tzinfo), None)
    if not form or not (form["day"] or form["clock"]):
        raise ValueError(f"{text!r:.60} is not a time such as '2030-01-31 09:00' or '09:00'.")
    clock = parse_time_of_day(re.sub(r"\.(?=\d)", ":", form["clock"])) if form["clock"] else time()
    zone = _offset(form["offset"]) if form["offset"] else now.tzinfo
    today = now.astimezone(zone).date()
    day = date(*map(int, form["day"].split("-"))) if form["day"] else today
    if form["weekday"] and form["weekday"].lower() != f"{day:%a}".lower():
        raise ValueError(f"{day} is a {day:%A}, not {form['weekday']!r}.")
    moment = datetime.combine(day, clock, zone) + timedelta(seconds=float(form["fraction"] or 0))
    if not form["day"] and has_passed(moment, now):
        moment += timedelta(days=1)
    return _unambiguous(moment, form["abbreviation"])


def is_moment(text: str) -> bool:
    """Whether it is a date or a time of day, and not a duration."""
    return bool(re.search(r"[:-]|[ap]\.?m", text, re.IGNORECASE))


def read_since(text: str, now: datetime) -> datetime | timedelta:
    """A duration, or else a moment. A time alone is its last occurrence."""
    if not is_moment(text):
        return parse_duration(text)
    if re.fullmatch(r"\d+:\d\d:\d\d", text.strip()):
        raise ValueError(f"{text!r} could be a duration or a time of day. Write '10m' or '09:00'.")
    # Its next occurrence after this time yesterday. LATE_AFTER cancels the slack in `has_passed`.
    return read_moment(text, now - timedelta(days=1, seconds=-LATE_AFTER))


def has_passed(moment: datetime, now: datetime) -> bool:
    return now.timestamp() - moment.timestamp() > LATE_AFTER


def _offset(text: str) -> tzinfo | None:
    return time.fromisoformat(f"00:00{text.upper().replace('UTC', 'Z')}").tzinfo


def _unambiguous(moment: datetime, abbreviation: str | None) -> datetime:
    readings = [moment, moment.replace(fold=1)]
    if abbreviation:
        readings = [r for r in readings if r.tzname() == abbreviation.upper()]
    if not readings:
        raise ValueError(f"{moment.tzinfo} is not on {abbreviation} then. Give a UTC offset.")
    if readings[0].utcoffset() != readings[-1].utcoffset():
        raise ValueError(f"the clocks of {moment.tzinfo} change at that time. Add a UTC offset.")
    return readings[0]
