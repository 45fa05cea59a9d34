"""Reads the database for a worker to learn what is due, and when to read it again.

Being woken only brings a poll forward. Polling, which slows down while idle, is the guarantee.
"""

import math
from collections.abc import Sequence

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import due_runs, fan_out_batches
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import ClaimId, Lane, RunRecord
from flask_jobs.model.settings import Mode
from flask_jobs.schedules.due_slots import DueSlots
from flask_jobs.schedules.firing import Fired
from flask_jobs.store import pauses
from flask_jobs.store.lanes import NextDue
from flask_jobs.worker.claiming.claimer import Claimer
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.outcomes import Outcomes

_SHORTEST_POLL = 0.02
_REST_FOR_EACH_SECOND, _LONGEST_REST = 20, 0.1
"""With a backlog, claims find the runs. Polls then leave them nearly all of the time."""
_POLL_WHILE_LISTENING, _POLL_OTHERWISE = 2.0, 0.5
_LONGEST_POLL_WHILE_RUNNING = 0.5  # So that a cancel is noticed.
_POLL_AFTER_LOSING_A_SLOT = 0.01  # Another worker is firing it.


class Poller:
    def __init__(
        self, client: Client, options: WorkerOptions, claimer: Claimer, outcomes: Outcomes
    ) -> None:
        self._client = client
        self._options = options
        self._claimer = claimer
        self._outcomes = outcomes
        self._slots = DueSlots()
        self._interval = self._soon = _SHORTEST_POLL
        """Seconds until the next poll, and the least that this is set to."""
        # These four are by `clock.monotonic()`.
        self._poll_at = self._rest_until = 0.0
        self._fire_at = self._promote_at = math.inf
        self._horizon = math.inf
        """What comes due after this time of the database's is left to other workers."""
        self._has_fan_outs = False
        self.eligible_lanes: list[Lane] = []
        self.expects_runs = False
        """Whether there has been a sign of ready runs since the worker last tried to claim."""
        self.is_up_to_date = False
        """Whether the last poll came after all that this worker has done, or been woken for."""

    @property
    def next_at(self) -> float:
        return min(self._poll_at, self._fire_at, self._promote_at)

    @property
    def is_slot_due(self) -> bool:
        return clock.monotonic() >= self._fire_at

    def expect_runs(self) -> None:
        self.expects_runs = True
        self.poll_soon()

    def poll_soon(self, within: float | None = None) -> None:
        self.is_up_to_date = False
        self._interval = self._soon
        within = self._soon if within is None else within
        self._poll_at = min(self._poll_at, clock.monotonic() + within)

    def ignore_what_comes_due(self) -> None:
        self._horizon = -math.inf
        self._fire_at = self._promote_at = math.inf

    def poll(self, *, at_once: bool, awaited: Sequence[str]) -> None:
        """Read what is due and what is ready, if it is time to."""
        if (began := clock.monotonic()) < self._poll_at and not at_once:
            return
        due, ready, paused, held = self._client.database.read(self._read)
        self.eligible_lanes = self._claimer.eligible(ready, paused)
        has_work = bool(self.eligible_lanes)
        rest = min((clock.monotonic() - began) * _REST_FOR_EACH_SECOND, _LONGEST_REST)
        self._soon = max(_SHORTEST_POLL, rest) if has_work else _SHORTEST_POLL
        self.expects_runs |= has_work
        self.is_up_to_date = True
        self._plan(due, has_work=has_work, is_running=held is not None)
        # A tick ignores runs that come due after it began, but a job may be waiting for one.
        if awaited and due.next_later and self._horizon < due.next_later <= due.now:
            self._client.database.write(due_runs.promote_needed, awaited)
            self.expects_runs = True
        self._client.wake_celery(
            {lane.queue for lane in self._client.catalog.unpaused(ready, paused)}
        )
        if held is not None:
            self._outcomes.reconcile(held)
        self._has_fan_outs = due.has_fan_outs
        self._options.on_mode(Mode.stored(due.mode))

    def fire_slots(self) -> Fired:
        fired = self._client.database.write(self._slots.fire, self._client.catalog)
        self._fire_at, self.expects_runs = math.inf, True
        self.poll_soon(0 if fired.new else _POLL_AFTER_LOSING_A_SLOT)
        return fired

    def expire_and_promote(self) -> list[RunRecord]:
        """Returns the runs that have expired, and those that changed with them."""
        if clock.monotonic() < self._promote_at:
            return []
        expired = self._client.database.write(due_runs.expire_and_promote)
        self._promote_at = math.inf
        self.expect_runs()
        self.poll_soon(0 if expired else _SHORTEST_POLL)
        return expired

    def work_on_fan_outs(self) -> list[RunRecord]:
        """Do a moment's work on them, if there are any. Returns the runs that changed."""
        if not self._has_fan_outs:
            return []
        if clock.monotonic() < self._rest_until:
            self.poll_soon(self._rest_until - clock.monotonic())
            return []
        began, self._has_fan_outs = clock.monotonic(), False
        changed = self._client.database.write(fan_out_batches.work)
        rest = (clock.monotonic() - began) / 2 if changed is not None else _SHORTEST_POLL
        self._rest_until = clock.monotonic() + rest  # Let other writers in.
        self.expects_runs = True
        self.poll_soon(rest)
        return changed or []

    def _read(
        self, db: Transaction
    ) -> tuple[NextDue, list[Lane], Pauses, dict[ClaimId, bool] | None]:
        due = self._slots.next_due(db, self._client.catalog)
        ready = self._claimer.bookmarks.lanes(db)
        return due, ready, pauses.get(db) if ready else Pauses(), self._outcomes.read_held(db)

    def _plan(self, due: NextDue, *, has_work: bool, is_running: bool) -> None:
        now = clock.monotonic()
        if self._options.only_what_is_due and self._horizon == math.inf:
            self._horizon = due.now

        def local(at: float | None) -> float:
            return math.inf if at is None or at > self._horizon else now + at - due.now

        longest = _POLL_WHILE_LISTENING if self._client.database.is_listening else _POLL_OTHERWISE
        if setting := self._client.settings.max_poll_interval:
            longest = setting.total_seconds()
        if is_running:
            longest = min(longest, _LONGEST_POLL_WHILE_RUNNING)
        self._fire_at = math.inf if self._options.only_run else local(due.next_slot)
        self._promote_at = local(due.next_change)
        self._poll_at = min(
            now + min(max(self._interval, self._soon), longest), self._slots.retry_at
        )
        for opening in (has_work and due.next_rate_opening, due.next_resume):
            if opening:
                self._poll_at = min(self._poll_at, now + opening - due.now)
        self._interval = min(2 * self._interval, longest)
