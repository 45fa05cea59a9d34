"""What a trigger is, and how to ask one for its slots without trusting its answers."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Protocol, runtime_checkable

from flask_jobs.timing.refusals import Expected, shown
from flask_jobs.timing.wall_clock import as_utc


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
