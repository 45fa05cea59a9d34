"""Read and write rates: so many runs in so much time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from flask_jobs.timing.durations import format_duration, parse_duration
from flask_jobs.timing.refusals import Expected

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
