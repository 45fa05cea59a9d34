"""Whose turn it is: queues take turns, then jobs within a queue, then keys within a job.

Each process keeps its own count, so turns are approximate across workers and cost no writes.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import Lane
from flask_jobs.store import lanes


class BacklogId(NamedTuple):
    queue: str
    job: str
    has_keys: bool


_PAGE = 128
_NEWEST = 16
_REST_FOR_EACH_SECOND = 12
"""Seconds between looks through keys that are at their limits, for each second that one took."""
_MOST_REMEMBERED = 50_000


class Turns:
    """Whoever was served longest ago comes first."""

    def __init__(self) -> None:
        self._served: dict[object, int] = {}
        self._count = itertools.count(1)
        self._rounds: dict[BacklogId, KeyRound] = {}

    def last_served(self, backlog: BacklogId) -> tuple[int, int, int]:
        """When its queue was, when its job was in that queue, and when it was itself."""
        served = self._served.get
        return served(backlog.queue, 0), served(backlog[:2], 0), served(backlog, 0)

    def note_served(self, backlog: BacklogId) -> None:
        if len(self._served) > _MOST_REMEMBERED:  # An app may make up queue names without end.
            self._served, self._rounds = {}, {}
        self._served |= dict.fromkeys((backlog.queue, backlog[:2], backlog), next(self._count))

    def round_of(self, backlog: BacklogId) -> "KeyRound":
        return self._rounds.get(backlog) or self._rounds.setdefault(backlog, KeyRound())


class KeyRound:
    """Goes round the keys of a job, a page of them at a time and oldest first within a page."""

    def __init__(self) -> None:
        self._due: list[str] = []
        self._after = ""
        self._last = ""
        """The key at which this round ends. Without it, ever higher new keys would prolong it."""
        self._rests_until = 0.0
        self._has_found_keys = False
        """Whether this round has several pages and found keys with room. Then another follows."""

    @property
    def goes_on_at(self) -> float:
        """When to look at its next page, unless a whole round has found nothing."""
        return self._rests_until if self._after or self._has_found_keys else math.inf

    def take(
        self,
        db: Transaction,
        its_lanes: list[Lane],
        wanted: int,
        with_room: Callable[[list[str]], list[str]],
    ) -> list[str]:
        """The next keys that have room for a run. Each then waits for the next round."""
        due = with_room(self._due[:wanted]) + self._due[wanted:]
        if len(due) < wanted or len(due) < len(self._due):
            due = with_room(due)
        if len(due) < wanted and clock.monotonic() >= self._rests_until:
            due = list(dict.fromkeys(due + self._next_page(db, its_lanes, with_room)))
        # New keys must not wait out the rest.
        if not due and clock.monotonic() < self._rests_until:
            newest = (
                key for lane in its_lanes for key in lanes.newest_keys(db, lane.lane, _NEWEST)
            )
            due = with_room(list(dict.fromkeys(newest)))
        self._due = due[wanted:]
        return due[:wanted]

    def skip_page(self) -> None:
        """Forget the rest of this page, whose runs other workers have taken."""
        self._due = []

    def _next_page(
        self, db: Transaction, its_lanes: list[Lane], with_room: Callable[[list[str]], list[str]]
    ) -> list[str]:
        began = clock.monotonic()
        firsts = [
            first
            for lane in its_lanes
            for first in lanes.keys(db, lane.lane, self._after, _PAGE).items()
        ]
        page = sorted({key for key, _ in firsts})[:_PAGE]
        is_long = bool(self._after) or len(page) == _PAGE
        if not self._after:
            self._has_found_keys = False
        if is_long and not self._after:
            self._last = max(lanes.last_key(db, lane.lane) for lane in its_lanes)
        self._after = page[-1] if len(page) == _PAGE and page[-1] < self._last else ""
        oldest_first = (
            key for key, _ in sorted(firsts, key=lambda first: first[1]) if key <= page[-1]
        )
        found = with_room(list(dict.fromkeys(oldest_first)))
        self._has_found_keys |= is_long and bool(found)
        # Most of these keys are at their limits. Searching on at once would starve other jobs.
        if is_long and len(found) < len(page) / 2:
            now = clock.monotonic()
            self._rests_until = now + (now - began) * _REST_FOR_EACH_SECOND
        return found
