"""Check a cron expression and rewrite it in the narrower dialect that cronsim reads."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from flask_jobs.timing.refusals import Expected

CRON = Expected(
    "a cron expression",
    'five fields like "30 2 * * MON-FRI", or six with seconds first like "*/5 * * * * *"',
    longest=1000,
)

# Not from `calendar`, whose names follow the process's locale.
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_ALIASES = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
    "@MINUTELY": "* * * * *",
}
_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]+))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(?P<day>[0-9]+|[A-Z]+)(?P<which>L|#[1-5])")
_WEEKDAY_NUMBER = re.compile(r"(?<![/#0-9])[0-9]")
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ ?= ?([\"']?)(?P<zone>[^ \"']+)\1 ", re.IGNORECASE)
_QUARTZ_DAY = re.compile(r"L-[0-9]+W?|[0-9]+W")
_ANY_START = datetime(2000, 1, 1)  # noqa: DTZ001 (a wall time)


class CronFields(NamedTuple):
    """The six fields, with numbers in place of names."""

    second: str
    minute: str
    hour: str
    day: str
    month: str
    weekday: str

    @property
    def names_fixed_times(self) -> bool:
        """Whether this means "at 02:30" and not "every half hour", by crontab's own test."""
        return not self.minute.startswith("*") and not self.hour.startswith("*")

    def matches_after(self, wall: datetime) -> CronSim:
        """The wall times that match, in order, on a clock that never changes."""
        return CronSim(" ".join(self), wall)


class _FieldError(ValueError):
    """The cause for which one field is refused."""


@dataclass(frozen=True)
class _Field:
    label: str
    lowest: int
    highest: int
    cycle: int
    names: tuple[str, ...] = ()

    def rewrite(self, text: str) -> str:
        if text == "?" and self in (_DAY, _WEEKDAY):
            return "*"
        return ",".join(self._rewrite_term(term) for term in text.split(","))

    def _rewrite_term(self, term: str) -> str:
        if self is _DAY and term in ("L", "LW"):
            return term
        if self is _DAY and _QUARTZ_DAY.fullmatch(term):
            raise _FieldError(
                f"Quartz's {term} is not supported (there are L and LW, and jobs.schedule takes a"
                " trigger of your own)"
            )
        if self is _WEEKDAY and (nth := _NTH_WEEKDAY.fullmatch(term)):
            return f"{self._number(nth['day'])}{nth['which']}"
        form = _RANGE.fullmatch(term)
        if not form:
            raise self._unknown(term)
        step = self._step(form["step"] or "1")
        stepping = f"/{step}" if step > 1 else ""
        if not form["first"]:
            return f"*{stepping}"
        first = self._number(form["first"])
        if not form["last"]:
            return f"{first}/{step}" if form["step"] else str(first)
        last = self._number(form["last"])
        if first <= last:
            return f"{first}-{last}{stepping}"
        wrapping = range(first, last + self.cycle + 1, step)
        return ",".join(str((n - self.lowest) % self.cycle + self.lowest) for n in wrapping)

    def _number(self, word: str) -> int:
        if word.isdigit() and self.lowest <= int(word) <= self.highest:
            return int(word)
        position = position_of_name(word, self.names)
        if position is None:
            raise self._unknown(word)
        return self.lowest + position

    def _step(self, digits: str) -> int:
        if not 1 <= int(digits) <= self.cycle:
            raise _FieldError(
                f"a step in the {self.label} field is from 1 to {self.cycle}, not {digits}"
                ' (for a longer period there is every("90m"))'
            )
        return int(digits)

    def _unknown(self, word: str) -> _FieldError:
        names = f" or a name like {self.names[1][:3].upper()}" if self.names else ""
        return _FieldError(
            f"the {self.label} field takes {self.lowest} to {self.highest}{names}, not {word!r}"
        )


_DAY = _Field("day-of-month", 1, 31, cycle=31)
_WEEKDAY = _Field("day-of-week", 0, 7, cycle=7, names=WEEKDAYS)
_FIELDS = (
    _Field("second", 0, 59, cycle=60),
    _Field("minute", 0, 59, cycle=60),
    _Field("hour", 0, 23, cycle=24),
    _DAY,
    _Field("month", 1, 12, cycle=12, names=_MONTHS),
    _WEEKDAY,
)


def position_of_name(word: str, names: tuple[str, ...]) -> int | None:
    """Which name a word spells, in any case, in full or cut to three letters or more."""
    for position, name in enumerate(names):
        if len(word) >= 3 and name.lower().startswith(word.lower()):
            return position
    return None


def read_line(expression: object) -> tuple[str, str | None]:
    """A line as people type it, tidied, and the time zone that `CRON_TZ=` gives it."""
    line, zone = re.sub(" ?([,/-]) ?", r"\1", CRON.text(expression)), None
    if prefix := _ZONE_PREFIX.match(line):
        line, zone = line[prefix.end() :], prefix["zone"]
    texts = line.upper().split()
    if len(texts) in (5, 6) and texts[-3] == "?" and _WEEKDAY_NUMBER.search(texts[-1]):
        raise CRON.refuse(
            line,
            "with a ? it may come from Quartz, where weekday 1 is Sunday and not Monday"
            " (write the weekdays as names, such as MON-FRI)",
        )
    return line, zone


@lru_cache(maxsize=1024)
def parse_cron(expression: str) -> CronFields:
    """The fields of an expression that has one meaning and fires at some time."""
    texts = _split(expression)
    has_seconds = len(texts) == 6
    try:
        fields = CronFields(*map(_Field.rewrite, _FIELDS, texts if has_seconds else ["0", *texts]))
    except _FieldError as error:
        order = " (of six fields, the first is seconds)" if has_seconds else ""
        raise CRON.refuse(expression, f"{error}{order}") from None
    if has_seconds and fields.day != "*" and fields.weekday != "*":
        raise CRON.refuse(
            expression,
            'it restricts both day fields, which crontab reads as "or" and Azure as "and"'
            " (put * in one of them; the first Monday of a month is MON#1)",
        )
    try:
        next(fields.matches_after(_ANY_START))
    except (CronSimError, StopIteration):
        raise CRON.refuse(expression, "it never fires, as no such date exists") from None
    return fields


def _split(expression: str) -> list[str]:
    text = expression.upper()
    if text == "@REBOOT":
        raise CRON.refuse(expression, 'a job runs at start-up with on("application_start")')
    if text.startswith("@") and text not in _ALIASES:
        raise CRON.refuse(expression, f"the aliases are {', '.join(_ALIASES).lower()}")
    texts = _ALIASES.get(text, text).split()
    if len(texts) == 7:
        raise CRON.refuse(
            expression,
            "it has seven fields, like a Quartz line (drop the last, the year, and name the"
            " weekdays, since 1 is Monday here and Sunday in Quartz)",
        )
    if len(texts) not in (5, 6):
        raise CRON.refuse(expression, f"it has {len(texts)} field{'' if len(texts) == 1 else 's'}")
    return texts
