"""The cron expressions behind the hourly, daily, weekly and monthly decorators."""

import re

from flask_jobs.timing.cron_syntax import WEEKDAYS, position_of_name
from flask_jobs.timing.refusals import Expected
from flask_jobs.timing.time_of_day import parse_time_of_day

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
