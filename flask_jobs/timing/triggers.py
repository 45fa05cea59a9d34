"""What a trigger is, and how to ask one for its slots without trusting its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from itertools import islice
from typing import Protocol, runtime_checkable
from zoneinfo import ZoneInfo

from flask_jobs.timing.cron_syntax import WEEKDAYS
from flask_jobs.timing.durations import period_in_words
from flask_jobs.timing.refusals import Expected, shown
from flask_jobs.timing.time_of_day import format_time_of_day
from flask_jobs.timing.zones import as_utc, first_reached, wall_time


@runtime_checkable
class Trigger(Protocol):
    """Anything that names a schedule's slots."""

    def next_after(self, after: datetime, /) -> datetime | None:
        """The first slot strictly later than `after`, timezone-aware, or None if there is none."""


def upcoming(trigger: Trigger, after: datetime, count: int) -> list[datetime]:
    """The next `count` slots, or fewer if the trigger ends."""
    if type(count) is not int or count < 0:
        raise Expected("a number of slots", "a whole number like 5").refuse(count)
    return list(islice(slots_after(trigger, as_utc(after)), count))


def slots_after(trigger: Trigger, after: datetime) -> Iterator[datetime]:
    """Each slot after an instant, in UTC, asked for only when it is needed."""
    while (answer := trigger.next_after(after)) is not None:
        after = _checked(answer, trigger, after)
        yield after


def _checked(answer: object, trigger: Trigger, after: datetime) -> datetime:
    if not isinstance(answer, datetime):
        fault = "is not a datetime"
    elif answer.utcoffset() is None:
        fault = "is naive (it has no time zone)"
    elif (slot := answer.astimezone(UTC)) <= after:
        fault = "is not later"
    else:
        return slot
    given = answer.isoformat() if isinstance(answer, datetime) else shown(answer)
    raise ValueError(
        f"{type(trigger).__name__}.next_after({after.isoformat()}) returned {given}, which {fault}."
        " Return an aware datetime later than the argument, like after + timedelta(hours=1),"
        " or None when there are no more slots."
    )


# The trigger for a fixed period, and where its grid starts.

_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)


@dataclass(frozen=True)
class Interval:
    """A slot each `every`, on the grid through `anchor` (in UTC), before it as well as after.

    A period of whole days keeps its wall time in `timezone` across DST: `time_of_day`, or else
    the anchor's. Any other period is elapsed time.
    """

    every: timedelta
    anchor: datetime
    timezone: ZoneInfo
    time_of_day: time | None = None

    def next_after(self, after: datetime, /) -> datetime | None:
        """The first slot strictly later than `after`, in UTC. None past the year 9999."""
        try:
            return self.slot(self.index_at(as_utc(after)) + 1)
        except OverflowError:
            return None

    def describe(self) -> str:
        """The period in plain words, such as "Every 2 days at 02:30"."""
        words = f"Every {period_in_words(self.every)}"
        if self.every % _DAY:
            return words
        if not self.every % _WEEK:
            words += f" on {WEEKDAYS[self._wall_anchor.isoweekday() % 7]}"
        return f"{words} at {format_time_of_day(self._wall_anchor.time())}"

    def anchor_at(self, time_of_day: time | None, timezone: ZoneInfo) -> datetime:
        """The anchor of a grid that has the same days as this one, at another time or zone."""
        at = self._wall_anchor.time() if time_of_day is None else time_of_day
        return first_reached(datetime.combine(self._wall_anchor.date(), at), timezone)

    def slot(self, index: int) -> datetime:
        """The slot that is `index` periods from the anchor."""
        # An anchor in the second pass of a repeated hour is not where its wall time first occurs.
        if self.every % _DAY or (index == 0 and self.time_of_day is None):
            return self.anchor + index * self.every
        return first_reached(self._wall_anchor + index * self.every, self.timezone)

    def index_at(self, instant: datetime) -> int:
        """The index of the latest slot at or before an instant."""
        index = (instant - self.anchor) // self.every
        # Wall time stays within about a day of elapsed time, so these take a step or two at most.
        while self.slot(index) > instant:
            index -= 1
        while self.slot(index + 1) <= instant:
            index += 1
        return index

    @cached_property
    def _wall_anchor(self) -> datetime:
        wall = wall_time(self.anchor, self.timezone)
        if self.time_of_day is None:
            return wall
        wall = datetime.combine(wall.date(), self.time_of_day)
        # A gap that ends at midnight pushes the anchor into the day after the one it stands for.
        return wall - _DAY if first_reached(wall - _DAY, self.timezone) == self.anchor else wall


def first_slot(
    now: datetime, *, delay: timedelta | None, starting_at: time | None, timezone: ZoneInfo
) -> datetime:
    """A new interval's anchor: `now` plus any delay, then on to the next `starting_at`, if any."""
    earliest = now + (delay or timedelta())
    if starting_at is None:
        return earliest
    wall = datetime.combine(wall_time(earliest, timezone).date(), starting_at)
    while (slot := first_reached(wall, timezone)) < earliest:
        wall += _DAY
    return slot
