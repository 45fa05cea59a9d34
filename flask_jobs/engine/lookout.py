"""Watches the database for a worker, and fires slots and promotes runs as their time comes."""

import math
import time

from flask_jobs.client.client import Client
from flask_jobs.engine.bookkeeper import Bookkeeper
from flask_jobs.engine.claiming import Claimer
from flask_jobs.engine.notifier import Notifier
from flask_jobs.engine.recording import notices_after
from flask_jobs.engine.slots import Slots
from flask_jobs.model.runs import Lane
from flask_jobs.store import changes, claims, lanes
from flask_jobs.store.outlook import Outlook
from flask_jobs.store.transaction import Transaction

SLOT_LEAD = 0.03
"""Seconds early that a slot's run is stored and claimed. Its thread then waits for the moment."""

_SHORTEST_POLL = 0.02
_POLL_WITH_HINTS, _POLL_WITHOUT_HINTS = 2.0, 0.5
_LONGEST_POLL_WHILE_RUNNING = 0.5  # So that a cancel is noticed.
_PROMOTED_AT_A_TIME = 1000


class Lookout:
    """Hints only bring a look forward. Polling, which slows down while idle, is the guarantee."""

    def __init__(
        self, client: Client, worker: str, claimer: Claimer, books: Bookkeeper, notifier: Notifier
    ) -> None:
        self._client = client
        self._worker = worker
        self._claimer = claimer
        self._books = books
        self._notifier = notifier
        self._slots = Slots(SLOT_LEAD)
        self._interval = _SHORTEST_POLL
        # These three are by `time.monotonic()`.
        self._look_at = 0.0
        self._slot_at = self._later_at = math.inf
        self._horizon = math.inf
        self.outlook: Outlook | None = None
        self.only_what_is_due = False
        """Whether to ignore what comes due after the first look."""

    @property
    def next_at(self) -> float:
        return min(self._look_at, self._slot_at, self._later_at)

    def look_soon(self, within: float = _SHORTEST_POLL) -> None:
        self._interval = _SHORTEST_POLL
        self._look_at = min(self._look_at, time.monotonic() + within)

    def watch(self, *, fires: bool, at_once: bool = False) -> bool:
        """Do what is due, and say whether there may be runs to claim."""
        has_work = (at_once or time.monotonic() >= self._look_at) and self._look()
        if not fires:
            self._slot_at = self._later_at = math.inf
        database = self._client.database
        if time.monotonic() >= self._slot_at:
            fired = database.write(self._slots.fire, self._client.catalog)
            self._notifier.post(notices_after(fired))
            self._slot_at, has_work = math.inf, True
            self.look_soon(0 if fired.new else SLOT_LEAD / 3)  # Else another worker is at it.
        if time.monotonic() >= self._later_at:
            database.write(changes.promote, _PROMOTED_AT_A_TIME)
            self._later_at, has_work = math.inf, True
            self.look_soon()
        return has_work

    def is_anything_due(self) -> bool:
        """Whether the last look found a slot or a delayed run that was due."""
        seen = self.outlook
        times = (seen.next_slot, seen.next_later) if seen else ()
        return any(seen and at and at <= min(seen.now, self._horizon) for at in times)

    def _look(self) -> bool:
        catalog = self._client.catalog
        audits = self._books.wants_audit

        def look(db: Transaction) -> tuple[Outlook, list[Lane], dict[tuple[str, int], bool]]:
            return (
                self._slots.outlook(db, catalog),
                lanes.lanes(db),
                claims.held_by(db, self._worker) if audits else {},
            )

        seen, ready, held = self._client.database.read(look)
        has_work = bool(self._claimer.workable(ready, catalog))
        self._client.nudge({lane.queue for lane in ready})
        now = time.monotonic()
        if self.only_what_is_due and self.outlook is None:
            self._horizon = seen.now
        self.outlook = seen

        def local(at: float | None) -> float:
            return math.inf if at is None or at > self._horizon else now + at - seen.now

        longest = _POLL_WITH_HINTS if self._client.database.is_listening else _POLL_WITHOUT_HINTS
        if setting := self._client.settings.max_poll_interval:
            longest = setting.total_seconds()
        if audits:
            longest = min(longest, _LONGEST_POLL_WHILE_RUNNING)
            self._books.audit(held)
        self._slot_at, self._later_at = local(seen.next_slot) - SLOT_LEAD, local(seen.next_later)
        self._look_at = min(now + min(self._interval, longest), self._slots.aside_until)
        if has_work:
            self._look_at = min(self._look_at, local(seen.next_rate_opening))
        self._interval = min(2 * self._interval, longest)
        return has_work
