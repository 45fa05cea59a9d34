"""The worker's loop, which every host drives. `_iterate` lists what it does."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flask_jobs import clock, instrumentation
from flask_jobs.client.client import Client
from flask_jobs.client.signals import signals_for
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.failures import log_failures
from flask_jobs.execution.log_capture import capture_logs
from flask_jobs.execution.reports import REPORT_EVERY
from flask_jobs.log import ErrorLog
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.runs import Ending, Lane, RunRecord
from flask_jobs.model.workers import Activity
from flask_jobs.schedules.events import start_application
from flask_jobs.worker.background import BackgroundThreads
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from flask_jobs.worker.claiming.turns import Turns
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.outcomes import Outcomes
from flask_jobs.worker.poller import Poller
from flask_jobs.worker.pool import Pool
from flask_jobs.worker.rescue import Rescuer
from flask_jobs.worker.signal_sender import SignalSender
from flask_jobs.worker.skipped_slots import SkippedSlots

STOP_GRACE = 2.0
"""Seconds that jobs get to stop once a shutdown has raised `Cancelled` in them."""

_RATE_MARGIN = 0.25
"""Seconds added to a rate's period, since a job begins a varying moment after its claim."""
_LONGEST_SLEEP = 1.0
"""Seconds, so that `should_stop` is asked often enough."""
_SLEEP_BEFORE_RETURNING = 0.01
"""Seconds between iterations while only signals or maintenance keep `run` from returning."""
_turns: weakref.WeakKeyDictionary[Client, Turns] = weakref.WeakKeyDictionary()
"""Kept by client, since Celery makes a worker for each task, which would forget past turns."""


class Worker:
    """Make one in the process that will run it. `run` may be called again after it returns."""

    def __init__(self, client: Client, options: WorkerOptions) -> None:
        capture_logs()
        self._client = client
        self._options = options
        self._start_id = options.start_id
        self._errors = ErrorLog("The jobs worker")
        self._may_sleep = threading.Lock()
        """Held until `wake` releases it. An `Event` is not safe in a signal handler, and Python
        3.11's `SimpleQueue` waits for ever if a handler outlasts its timeout."""
        self._may_sleep.acquire()
        self._interrupt_at = self._give_up_at = math.inf
        self._claiming_since = math.inf
        self._activity = Activity.WORKING

        threads = options.threads or client.settings.threads
        async_runs = client.settings.async_runs if options.has_extra_permits else None
        self._signals = SignalSender(client)
        self._pool = Pool(
            threads,
            async_runs,
            client.settings.queue_threads,
            self._signals,
            self.wake,
            has_spare=options.has_extra_permits,
        )
        permits = threads + (async_runs or 0)
        self._heartbeat = Heartbeat(client, options.kind, permits, self._pool, options.label)
        worker_id = self._heartbeat.record.id
        self._claimer = Claimer(
            client,
            worker_id,
            self._queues,
            client.registry.reserved_queues,
            turns=_turns.setdefault(client, Turns()),
            only_run=options.only_run,
            own_queue=options.own_queue,
            rate_margin=_RATE_MARGIN,
        )
        self._outcomes = Outcomes(client, worker_id, self._pool, self._signals)
        self._poller = Poller(client, options, self._claimer, self._outcomes)
        self._maintenance = Maintenance(client, self._heartbeat, self._signals)
        self._skipped_slots = SkippedSlots()
        self._background: BackgroundThreads | None = None

    def run(self, stays: Callable[[], bool] = lambda: True) -> None:
        """Iterate and sleep, until stopped.

        While `stays()` is false it also returns as soon as nothing is due, and raises
        `DatabaseError` if it cannot reach the database.
        """
        self._client.wakers.append(self.wake)
        self._client.on_pause.append(self._pool.hand_back)
        try:
            while clock.monotonic() < self._give_up_at:
                self._try_to_iterate(stays())
                if self._is_done(stays()):
                    break
                self._sleep(stays())
        finally:
            self._client.wakers.remove(self.wake)
            self._client.on_pause.remove(self._pool.hand_back)
            self._end_threads()

    def wake(self) -> None:
        """Say that there may be something new to do. Any thread may call this."""
        if self._may_sleep.locked():
            with suppress(RuntimeError):  # Another thread was first.
                self._may_sleep.release()

    def stop(self, timeout: float | None = None) -> None:
        """Claim no more, and interrupt running jobs after `timeout` or `JOBS_SHUTDOWN_TIMEOUT`."""
        if timeout is None:
            timeout = self._client.settings.shutdown_timeout.total_seconds()
        self._interrupt_at = min(self._interrupt_at, clock.monotonic() + timeout)
        self.wake()

    def change_options(self, **changes: Any) -> None:
        """Change `kind`, `queues` or `claim_for`. Any thread may call this."""
        self._options = replace(self._options, **changes)
        self._claimer.queues = self._queues
        self.wake()

    @property
    def eligible_lanes(self) -> list[Lane]:
        """The lanes that it may take from, as of its last poll."""
        return self._poller.eligible_lanes

    @instrumentation.suppressed()
    def sign_off(self) -> None:
        """Leave the list of workers. With attempts still going, the lease is left to lapse."""
        if self.is_stopping or self._signals.has_waiting:
            self._signals.give_up()
        if self._heartbeat.record.seen_at and not self.is_busy:
            with suppress(DatabaseError):
                self._heartbeat.sign_off()
        if self.is_stopping:  # The process may end by a signal, without closing its connections.
            self._client.database.flush()

    @property
    def is_stopping(self) -> bool:
        return self._interrupt_at < math.inf or self._options.should_stop()

    @property
    def is_busy(self) -> bool:
        return bool(self._pool.claims or self._outcomes.unstored)

    @property
    def claims(self) -> set[Claim]:
        """The claims whose attempts have not ended."""
        return set(self._pool.claims)

    @property
    def has_abandoned_threads(self) -> bool:
        return self._pool.abandoned > 0

    def _iterate(self, stays: bool) -> None:
        if self.is_stopping:
            self._wind_down()
        self._collect_outcomes()
        if self._activity is Activity.STOPPING and not self.is_busy:
            return
        self._register(stays)
        self._claimer.bookmarks.are_allowed = stays and self._client.database.kind == "postgresql"
        self._poller.poll(at_once=not (stays or self.is_busy), awaited=self._pool.awaited)
        self._fire_due_slots()
        self._expire_and_promote()
        self._work_on_fan_outs()
        self._store_outcomes_and_claim()

    def _wind_down(self) -> None:
        if self._activity is not Activity.STOPPING:
            self._activity = Activity.STOPPING
            self._poller.ignore_what_comes_due()
            self._options.on_stopping()
        self._pool.hand_back()
        if clock.monotonic() >= self._interrupt_at:
            self._give_up_at = min(self._give_up_at, clock.monotonic() + STOP_GRACE)
            for claim in self._pool.claims:
                claim.stop(Ending.INTERRUPTED)

    def _collect_outcomes(self) -> None:
        ended = self._pool.collect()
        self._outcomes.unstored += ended
        self._options.on_outcomes(claim.outcome for claim in ended if claim.outcome)
        self._signals.ensure_thread()

    def _register(self, stays: bool) -> None:
        """Make sure that this worker is known to be live, and that its schedules are stored."""
        client, options = self._client, self._options
        queues = [options.own_queue] if options.own_queue else self._queues
        self._heartbeat.publish(options.kind, self._activity, () if options.only_run else queues)
        if self._background is None or client.synced is not client.catalog:
            self._maintenance.sync_schedules()
        if self._start_id:
            fired = client.database.write(start_application, client.catalog, self._start_id)
            self._signals.send(signals_for(fired.changed, fired.new))
            self._start_id = None
        if self._background is None:
            rescuer = Rescuer(client, self._heartbeat, self._signals) if options.rescues else None
            background = BackgroundThreads(client, self._heartbeat, self._maintenance, rescuer)
            background.start()
            self._background = background
        if stays:
            self._background.stay(client.database, self.wake)

    def _fire_due_slots(self) -> None:
        if self._poller.is_slot_due:
            # A run that has ended must not look unfinished, or its schedule would skip the slot.
            self._outcomes.store()
            fired = self._poller.fire_slots()
            self._skipped_slots.log(fired.changed + fired.new, clock.monotonic())
            self._signals.send(signals_for(fired.changed, fired.new))

    def _expire_and_promote(self) -> None:
        changed = self._poller.expire_and_promote()
        log_failures(self._client, changed)
        self._signals.send(signals_for(changed))

    def _work_on_fan_outs(self) -> None:
        if not (self.is_stopping or self._signals.is_behind):
            self._signals.send(signals_for(self._poller.work_on_fan_outs()))

    def _store_outcomes_and_claim(self) -> None:
        """Both in one transaction, which halves the commits of a busy worker."""
        has_outcomes = bool(self._outcomes.unstored)
        may_find_runs = self._poller.expects_runs or has_outcomes
        self._poller.expects_runs = False
        claimed = []
        if (capacities := self._capacities()) and may_find_runs:
            claimed = self._outcomes.store(and_claim=lambda db: self._claim(db, capacities))
        else:
            self._outcomes.store()
        self._pool.execute([Claim(self._client, run) for run in claimed])
        if claimed or has_outcomes:
            self._poller.poll_soon()
        if capacities and (search_at := self._claimer.search_goes_on_at) < math.inf:
            self._poller.poll_soon(search_at - clock.monotonic())

    def _claim(self, db: Transaction, capacities: list[Capacity]) -> list[RunRecord]:
        """Others would at once rescue the runs of a worker that this database does not list."""
        if self._heartbeat.is_fresh:
            return self._claimer.claim(db, *capacities)
        self.wake()
        return []

    def _capacities(self) -> list[Capacity]:
        now = clock.monotonic()
        self._claiming_since = min(self._claiming_since, now)
        if self.is_stopping or self._signals.is_behind:
            return []
        capacities = self._pool.capacities()
        if now - self._claiming_since >= self._options.claim_for:
            # A job that waits for another run could not finish without it.
            return [
                Capacity(0, awaited=c.awaited, queue_room=c.queue_room)
                for c in capacities
                if c.awaited
            ]
        self._pool.note_room(capacities)
        return capacities

    @instrumentation.suppressed()
    def _try_to_iterate(self, stays: bool) -> None:
        try:
            self._iterate(stays)
        except Exception as error:  # The loop's boundary: no fault may end a worker that stays.
            self._outcomes.look_for_unknown_claims()
            if self.is_busy or (stays and not self.is_stopping):
                self._errors.report(error)
                clock.sleep(self._errors.backoff())
                self.wake()
            elif not self.is_stopping:
                raise
        else:
            self._errors.clear()

    def _is_done(self, stays: bool) -> bool:
        if self.is_busy or self._signals.is_busy:
            return False
        if self._activity is Activity.STOPPING:
            return True
        if stays or not (self._background and self._background.has_caught_up):
            return False
        return self._may_sleep.locked() and self._poller.is_up_to_date

    def _sleep(self, stays: bool) -> None:
        if not self.is_busy and (self._activity is Activity.STOPPING or not stays):
            seconds = _SLEEP_BEFORE_RETURNING
        else:
            longest = REPORT_EVERY if self.is_busy or self._signals.is_busy else _LONGEST_SLEEP
            seconds = min(longest, self._poller.next_at - clock.monotonic())
        if self._may_sleep.acquire(timeout=max(0, seconds)):
            self._poller.expect_runs()

    @instrumentation.suppressed()
    def _end_threads(self) -> None:
        self._pool.end_threads()
        if background := self._background:
            self._background = None
            background.end(timeout=0.5 if self.is_stopping else 30)
        self._finish_signals()
        if background and not self.is_stopping:
            with suppress(DatabaseError):
                self._heartbeat.beat(activity=Activity.RESTING.value)

    def _finish_signals(self) -> None:
        """Some may be left if the database ended the loop, or maintenance has just sent one."""
        while self._signals.is_busy and clock.monotonic() < self._interrupt_at + STOP_GRACE:
            self._signals.ensure_thread()
            clock.sleep(_SLEEP_BEFORE_RETURNING)
        if self.is_stopping:
            self._signals.give_up()
        self._signals.end_thread()

    @property
    def _queues(self) -> Sequence[str] | None:
        queues = self._options.queues
        return self._client.settings.queues if queues is None else queues
