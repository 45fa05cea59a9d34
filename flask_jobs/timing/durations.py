"""Read and write durations and rates."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from flask_jobs.timing.refusals import Expected

Duration: TypeAlias = timedelta | int | float | str

_DURATION = Expected("a duration", 'seconds, or text like "90s", "1h 30m", "00:10:00"')

# Far beyond any real use, and small enough that adding it to a date cannot overflow.
_LONGEST = timedelta(days=36_525)
_MICROSECOND = timedelta(microseconds=1)


class _Unit(NamedTuple):
    size: timedelta
    symbol: str
    word: str
    other_spellings: tuple[str, ...] = ()


_WEEK = _Unit(timedelta(weeks=1), "w", "week", ("wk", "wks"))
_WRITTEN_UNITS = (
    _Unit(timedelta(days=1), "d", "day"),
    _Unit(timedelta(hours=1), "h", "hour", ("hr", "hrs")),
    _Unit(timedelta(minutes=1), "m", "minute", ("min", "mins")),
    _Unit(timedelta(seconds=1), "s", "second", ("sec", "secs")),
    _Unit(timedelta(milliseconds=1), "ms", "millisecond", ("msec", "msecs")),
    _Unit(_MICROSECOND, "us", "microsecond"),
)
_SIZES = {
    spelling: unit.size
    for unit in (_WEEK, *_WRITTEN_UNITS)
    for spelling in (unit.symbol, unit.word, f"{unit.word}s", *unit.other_spellings)
}

_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_TERMS = re.compile(rf"{_TERM.pattern}(?: ?,? ?(?:and )?{_TERM.pattern})*")
_CLOCK = re.compile(r"(?:([0-9]+)\.)?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_CALENDAR_UNIT = re.compile(r"mos?|mons?|months?|y|yrs?|years?")


def parse_duration(value: object) -> timedelta:
    """Read a timedelta, a number of seconds, or text, from zero up to 100 years."""
    seconds = _seconds(value)
    if seconds < 0:
        raise _DURATION.refuse(value, "it is negative")
    if seconds > _LONGEST.total_seconds():
        raise _DURATION.refuse(value, "it is longer than 100 years")
    return timedelta(microseconds=round(seconds * 1_000_000))


def format_duration(duration: timedelta) -> str:
    """Write a duration as text, such as "1h 30m", that `parse_duration` reads back exactly."""
    rest = parse_duration(duration)
    terms = []
    for unit in _WRITTEN_UNITS:
        count, rest = divmod(rest, unit.size)
        if count:
            terms.append(f"{count}{unit.symbol}")
    return " ".join(terms) or "0s"


def period_in_words(period: timedelta) -> str:
    """What follows "every" in a sentence: "hour", "90 seconds", or "5h 1m 30s"."""
    unit = next(unit for unit in (_WEEK, *_WRITTEN_UNITS) if not period % unit.size)
    count = period // unit.size
    if count == 1:
        return unit.word
    if count < 1000 or unit.size >= timedelta(days=1):
        return f"{count} {unit.word}s"
    return format_duration(period)


def _seconds(value: object) -> Fraction:
    if isinstance(value, timedelta):
        return _exact_seconds(value)
    if isinstance(value, bool) or (isinstance(value, float) and not math.isfinite(value)):
        raise _DURATION.refuse(value)
    if isinstance(value, int | float):
        return Fraction(value)

    text = _DURATION.text(value).lower()
    if re.fullmatch(_NUMBER, text):
        return Fraction(text)
    if clock := _CLOCK.fullmatch(re.sub(" ?: ?", ":", text)):
        days, hours, minutes, seconds = (Fraction(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if _TERMS.fullmatch(text):
        return _sum_of_terms(value, _TERM.findall(text))
    if re.fullmatch(r"[0-9]+ ?: ?[0-9]+", text):
        raise _DURATION.refuse(value, "it could be hours and minutes, or minutes and seconds")
    raise _DURATION.refuse(value, "it is negative" if text.startswith("-") else "")


def _sum_of_terms(value: object, terms: list[tuple[str, str]]) -> Fraction:
    counts: dict[timedelta, Fraction] = {}
    for number, unit in terms:
        if _CALENDAR_UNIT.fullmatch(unit):
            raise _DURATION.refuse(value, "months and years vary in length, so count in days")
        if unit not in _SIZES:
            raise _DURATION.refuse(value, f"{unit!r} is not a unit (ms, s, m, h, d, w)")
        if _SIZES[unit] in counts:
            raise _DURATION.refuse(value, f"it gives the unit {unit!r} twice")
        counts[_SIZES[unit]] = Fraction(number)
    return sum((count * _exact_seconds(size) for size, count in counts.items()), Fraction())


def _exact_seconds(duration: timedelta) -> Fraction:
    return Fraction(duration // _MICROSECOND, 1_000_000)


# Read and write rates: so many runs in so much time.

_RATE = Expected("a rate", 'text like "10/m", "100 per hour" or "5/10s"')
_FORM = re.compile(r"([0-9]+) ?(?:/|per) ?(.+)")
_MOST_RUNS = 1_000_000_000


@dataclass(frozen=True)
class Rate:
    """At most `count` runs in `period`. `parse_rate` reads its `str()` back."""

    count: int
    period: timedelta

    def __str__(self) -> str:
        period = re.sub(r"^1(?=[a-z]+$)", "", format_duration(self.period))  # 10/m, not 10/1m.
        return f"{self.count}/{period}"


def parse_rate(value: object) -> Rate:
    """Read text such as "10/m"."""
    form = _FORM.fullmatch(_RATE.text(value).lower())
    if not form:
        raise _RATE.refuse(value)
    count, period = int(form[1]), form[2]
    if not 1 <= count <= _MOST_RUNS:
        raise _RATE.refuse(value, f"the count must be from 1 to {_MOST_RUNS:,}")
    with suppress(ValueError):
        if length := parse_duration(f"1{period}" if period[0].isalpha() else period):
            return Rate(count, length)
    raise _RATE.refuse(value, f"{period!r} is not a fixed length of time above zero")
