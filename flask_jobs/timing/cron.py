"""The trigger for a cron expression in a time zone."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

from flask_jobs.timing.cron_syntax import CRON, CronFields, parse_cron, read_line
from flask_jobs.timing.cron_words import describe_cron
from flask_jobs.timing.wall_clock import (
    SECOND,
    as_utc,
    clock_change,
    first_reached,
    occurrences,
    wall_time,
)
from flask_jobs.timing.zones import parse_zone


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
        return describe_cron(self._fields)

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
