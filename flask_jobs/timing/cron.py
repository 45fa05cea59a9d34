"""Cron expressions: their trigger, their meaning in words, and the common ones."""

import re
from dataclasses import dataclass, field
from datetime import datetime, time, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

from flask_jobs.timing.cron_syntax import (
    CRON,
    WEEKDAYS,
    CronFields,
    parse_cron,
    position_of_name,
    read_line,
)
from flask_jobs.timing.refusals import Expected
from flask_jobs.timing.time_of_day import format_time_of_day, parse_time_of_day
from flask_jobs.timing.zones import (
    SECOND,
    as_utc,
    clock_change,
    first_reached,
    occurrences,
    parse_zone,
    wall_time,
)


@dataclass(frozen=True, init=False)
class Cron:
    """Five fields as in crontab, or six with seconds first. With no `timezone` it computes in UTC.

    A fixed time that DST removes fires at the end of the gap, and one that it repeats fires once.
    An expression whose minute or hour starts with `*` fires whenever the clock shows a match.
    """

    expression: str
    timezone: ZoneInfo | None
    _fields: CronFields = field(repr=False, compare=False)

    def __init__(self, expression: str, timezone: str | tzinfo | None = None) -> None:
        line, own_zone = read_line(expression)
        zones = {parse_zone(zone) for zone in (own_zone, timezone) if zone is not None}
        if len(zones) > 1:
            raise CRON.refuse(expression, f"it names another time zone than {timezone}")
        self._set(line, next(iter(zones), None))

    @classmethod
    def stored(cls, expression: str, timezone: ZoneInfo) -> Self:
        """For a line that an earlier release accepted, which keeps its meaning."""
        cron = cls.__new__(cls)
        cron._set(expression, timezone)
        return cron

    def _set(self, line: str, timezone: ZoneInfo | None) -> None:
        object.__setattr__(self, "expression", line)
        object.__setattr__(self, "timezone", timezone)
        object.__setattr__(self, "_fields", parse_cron(line))

    def next_after(self, after: datetime, /) -> datetime | None:
        """The first slot strictly later than `after`, in UTC. None past the year 9999."""
        try:
            return self._slot_after(as_utc(after), self.timezone or parse_zone("UTC"))
        except OverflowError:
            return None

    def describe(self) -> str:
        """The expression in plain words, such as "Every day at 02:30"."""
        return _describe_cron(self._fields)

    def _slot_after(self, after: datetime, zone: ZoneInfo) -> datetime | None:
        # cronsim sees only wall times. Given a zone, it can answer with a time in the past, and
        # it skips or doubles a six-field fixed time when the clock changes.
        wall = wall_time(after, zone)
        slot = self._first_slot(wall, after, zone)

        # In the first pass of a repeated hour, wall times before this one are still to come.
        last_pass = occurrences(wall, zone)[-1]
        if last_pass > after:
            put_back = clock_change(after, last_pass, zone)
            if slot is None or slot >= put_back:
                return self._first_slot(wall_time(put_back, zone) - SECOND, put_back - SECOND, zone)
        return slot

    def _first_slot(self, wall: datetime, after: datetime, zone: ZoneInfo) -> datetime | None:
        """The first slot that is later than `wall` on the clock and later than `after` in fact."""
        fixed = self._fields.names_fixed_times
        for match in self._fields.matches_after(wall):
            for slot in (first_reached(match, zone),) if fixed else occurrences(match, zone):
                if slot > after:
                    return slot
        return None


# Say what a cron expression means in plain words.

_ANY_TIME = datetime(2000, 1, 1)  # noqa: DTZ001 (a wall time)
_ORDINALS = {"1": "1st", "2": "2nd", "3": "3rd"}


def _describe_cron(fields: CronFields) -> str:
    """Our own words for the common shapes, and cronsim's for the rest."""
    return _at_one_time(fields) or _all_day(fields) or _explained(fields)


def _explained(fields: CronFields) -> str:
    words = fields.matches_after(_ANY_TIME).explain()
    # cronsim writes "21th" and "32th".
    return re.sub(r"(?<=[2-5])([123])th\b", lambda found: _ORDINALS[found[1]], words)


def _at_one_time(fields: CronFields) -> str | None:
    clock = (fields.hour, fields.minute, fields.second)
    days = _days(fields)
    if not days or not all(part.isdigit() for part in clock):
        return None
    hour, minute, second = map(int, clock)
    return f"Every {days} at {format_time_of_day(time(hour, minute, second))}"


def _days(fields: CronFields) -> str | None:
    match fields.day, fields.month, fields.weekday:
        case "*", "*", "*":
            return "day"
        case "*", "*", "1-5":
            return "weekday"
        case "*", "*", weekdays if weekdays.replace(",", "").isdigit():
            *others, last = dict.fromkeys(WEEKDAYS[int(n) % 7] for n in weekdays.split(","))
            return f"{', '.join(others)} and {last}" if others else last
        case "L", "*", "*":
            return "month on the last day"
        case day, "*", "*" if day.isdigit() and int(day) <= 28:
            return f"month on day {day}"
    return None


def _all_day(fields: CronFields) -> str | None:
    if (fields.day, fields.month, fields.weekday) != ("*", "*", "*"):
        return None
    match fields.second, fields.minute, fields.hour:
        case second, "*", "*" if not second.isdigit():
            return _every(second, "second", cycle=60)
        case "0", minute, "*" if not minute.isdigit():
            return _every(minute, "minute", cycle=60)
        case "0", minute, hour if minute.isdigit():
            hours = _every(hour, "hour", cycle=24)
            return hours and f"{hours} at :{int(minute):02}"
    return None


def _every(field: str, unit: str, *, cycle: int) -> str | None:
    if field == "*":
        return f"Every {unit}"
    step = field.removeprefix("*/")
    # "*/45" is not every 45 minutes: it starts again on the hour.
    if step != field and step.isdigit() and cycle % int(step) == 0:
        return f"Every {step} {unit}s"
    return None


# The cron expressions behind the hourly, daily, weekly and monthly decorators.

_MINUTE = Expected("a minute of the hour", "a whole number from 0 to 59")
_WEEKDAY = Expected("a day of the week", 'names like "mon", "Friday", "mon,thu" or "mon-fri"')
_DAY = Expected("a day of every month", 'a whole number from 1 to 28, or "last"')


def hourly(minute: object) -> str:
    """Every hour, at a minute past it."""
    return f"{_whole_number(minute, range(60), _MINUTE)} * * * *"


def daily(at: object) -> str:
    """Every day, at a time of day."""
    return f"{_clock_fields(at)} * * *"


def weekly(on: object, at: object) -> str:
    """Every week, on a named day, a range of days, or a list of either."""
    entries = on if isinstance(on, list | tuple) and on else [on]
    terms = [term for entry in entries for term in _weekday_terms(entry)]
    return f"{_clock_fields(at)} * * {','.join(terms)}"


def monthly(day: object, at: object) -> str:
    """Every month, on a day that every month has: 1 to 28, or "last"."""
    if isinstance(day, str) and day.strip().lower() == "last":
        return f"{_clock_fields(at)} L * *"
    number = _whole_number(day, range(1, 32), _DAY)
    if number > 28:
        raise _DAY.refuse(day, "the job would miss the months that are shorter")
    return f"{_clock_fields(at)} {number} * *"


def _clock_fields(at: object) -> str:
    clock = parse_time_of_day(at)
    seconds = f"{clock.second} " if clock.second else ""
    return f"{seconds}{clock.minute} {clock.hour}"


def _whole_number(value: object, allowed: range, expected: Expected) -> int:
    is_digits = isinstance(value, str) and expected.text(value).isdecimal()
    number = int(str(value)) if is_digits else value
    if type(number) is not int or number not in allowed:
        raise expected.refuse(value)
    return number


def _weekday_terms(value: object) -> list[str]:
    if isinstance(value, int) or _WEEKDAY.text(value).isdigit():
        raise _WEEKDAY.refuse(value, "0 is Monday in Python and Sunday in cron, so name the day")

    def short_name(word: str) -> str:
        position = position_of_name(word, WEEKDAYS)
        if position is None:
            raise _WEEKDAY.refuse(value)
        return WEEKDAYS[position][:3].upper()

    terms = re.split(" ?, ?", _WEEKDAY.text(value))
    return ["-".join(map(short_name, re.split(" ?- ?", term, maxsplit=1))) for term in terms]
