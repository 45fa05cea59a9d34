"""A worker: the one engine that every host drives."""

import math
import queue
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.client.events import start_application
from flask_jobs.engine.attempt import Attempt
from flask_jobs.engine.bookkeeper import REPORT_EVERY, Bookkeeper
from flask_jobs.engine.chores import Chores
from flask_jobs.engine.claiming import Claimer
from flask_jobs.engine.crew import Crew
from flask_jobs.engine.heartbeat import Heartbeat
from flask_jobs.engine.housekeeping import Housekeeper
from flask_jobs.engine.log_capture import capture_logs
from flask_jobs.engine.lookout import Lookout
from flask_jobs.engine.notifier import Notifier
from flask_jobs.engine.recording import Notice, notices_after
from flask_jobs.engine.trouble import Trouble
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.fleet import Activity
from flask_jobs.model.runs import Ending

LAST_CALL = 2.0
"""Seconds that jobs get to stop once a shutdown has raised `Cancelled` in them."""


class Worker:
    """Make one in the process that will run it. `run` may be called again after it returns."""

    def __init__(
        self,
        client: Client,
        kind: str,
        *,
        start_id: str | None = None,
        queues: Sequence[str] | None = None,
        threads: int | None = None,
        is_stopping: Callable[[], bool] = lambda: False,
        may_claim: Callable[[], bool] = lambda: True,
        only: str | None = None,
    ) -> None:
        """`start_id` names the start of a server, if `application_start` should fire for it.

        `only` is the id of the one run that it may take. It then fires no slots.
        """
        capture_logs()
        self._client = client
        self._start_id = start_id
        self._is_host_stopping = is_stopping
        self._may_claim = may_claim
        self._only = only
        self._queues = queues or client.settings.queues
        self._threads = threads or client.settings.threads
        self.heartbeat = Heartbeat(client, kind, () if only else self._queues, self._threads)
        self.trouble = Trouble("The jobs worker")
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_news = False
        self._interrupt_at = math.inf
        self._notifier = Notifier(client)
        self._crew = Crew(self._threads, self._ring, self._notice_start)
        self.heartbeat.count_abandoned = lambda: self._crew.abandoned
        self._housekeeper = Housekeeper(client, self.heartbeat, self._notifier.post)
        worker = self.heartbeat.record.id
        claimer = Claimer(worker, self._queues, client.registry.reserved_queues, only=only)
        claimer.rate_margin = 0.25
        self._books = Bookkeeper(client, worker, claimer, self._crew, self._notifier)
        self.lookout = Lookout(client, worker, claimer, self._books, self._notifier)
        self._chores: Chores | None = None

    def wake(self) -> None:
        """Say that there may be something new to do."""
        self._has_news = True
        self._ring()

    def stop(self, timeout: float) -> None:
        """Claim no more, and have `run` return: at the latest `LAST_CALL` after `timeout`."""
        self._interrupt_at = min(self._interrupt_at, time.monotonic() + timeout)
        self._ring()

    @property
    def is_stopping(self) -> bool:
        return self._interrupt_at < math.inf or self._is_host_stopping()

    def run(self, stays: Callable[[], bool] = lambda: True) -> None:
        """Work until stopped or, whenever `stays()` is false, until nothing is due.

        A worker that does not stay and cannot reach the database raises `DatabaseError`.
        """
        self._client.wakers.append(self.wake)
        try:
            while time.monotonic() < self._interrupt_at + LAST_CALL:
                if (pause := self._try_turn(stays())) is None:
                    break
                with suppress(queue.Empty):
                    self._bell.get(timeout=max(0, pause))
        finally:
            self._client.wakers.remove(self.wake)
            self._rest()

    def leave(self) -> None:
        """Sign off for good. With attempts still going, the lease is left to lapse instead."""
        if self.heartbeat.record.seen_at and not self.is_busy:
            with suppress(DatabaseError):
                self.heartbeat.leave()

    @property
    def is_busy(self) -> bool:
        return bool(self._crew.active or self._books.unstored)

    def _try_turn(self, stays: bool) -> float | None:
        try:
            pause = self._turn(stays)
        except Exception as error:  # The loop's boundary: no fault may end a worker that stays.
            if not self.is_busy and self.is_stopping:
                return None
            if not (self.is_busy or stays):
                raise
            self.trouble.report(error)
            self._has_news = True
            time.sleep(self.trouble.pause())
            return 0
        self.trouble.clear()
        return pause

    def _turn(self, stays: bool) -> float | None:
        """One round. Returns the seconds until the next, or None if there is to be none."""
        while not self._bell.empty():
            self._bell.get()
        has_news, self._has_news = self._has_news, False
        if is_stopping := self.is_stopping:
            self._wind_down()
        is_catching_up = bool(self._books.unstored)
        self._books.unstored += self._crew.collect()
        self._notifier.tend()
        if is_stopping and not self.is_busy:
            return 0.02 if self._notifier.is_busy else None
        self._check_in(is_stopping=is_stopping, stays=stays)
        if is_catching_up:  # Or a slot would take a run that ended in an outage to be still going.
            self._books.exchange(None)
        if has_news:
            self.lookout.look_soon()
        has_work = self.lookout.watch(
            fires=not (is_stopping or self._only), at_once=not (stays or self.is_busy)
        )
        was_busy = self.is_busy

        may_claim = self._may_claim() and not (is_stopping or self._notifier.is_behind)
        wants = may_claim and (has_work or has_news or self._books.unstored)
        changed, claimed = self._books.exchange(self._crew.appetite() if wants else None)
        self._crew.staff()
        self._notifier.tend()
        if claimed or changed:
            self.lookout.look_soon()

        if self.is_busy or self._notifier.is_busy:
            longest = REPORT_EVERY if self.is_busy else 0.02
        elif was_busy and (is_stopping or not stays):
            return 0
        elif not stays:
            is_done = self._chores and self._chores.has_rescued and not self._has_news
            return None if is_done and not self.lookout.is_anything_due() else 0.01
        else:
            longest = 1.0
        return min(longest, self.lookout.next_at - time.monotonic())

    def _check_in(self, *, is_stopping: bool, stays: bool) -> None:
        """Make sure that this worker is known to be live and has declared its schedules."""
        activity = Activity.STOPPING if is_stopping else Activity.WORKING
        if self.heartbeat.record.activity != activity or not self.heartbeat.is_fresh:
            self.heartbeat.beat(activity)
        if self._chores is None or self._client.declared is not self._client.catalog:
            self._housekeeper.declare()
        if self._start_id:
            catalog = self._client.catalog
            fired = self._client.database.write(start_application, catalog, self._start_id)
            self._notifier.post(notices_after(fired))
            self._start_id = None
        if self._chores is None:
            self._chores = Chores(self.heartbeat, self._housekeeper)
        if stays:
            self._chores.listen(self._client.database, self.wake)

    def _wind_down(self) -> None:
        self._crew.hand_back()
        if time.monotonic() >= self._interrupt_at:
            for attempt in self._crew.active:
                attempt.stop(Ending.INTERRUPTED)

    def _rest(self) -> None:
        """End this worker's threads."""
        self._crew.dismiss()
        self._notifier.close()
        if chores := self._chores:
            self._chores = None
            chores.end(patience=0.5 if self.is_stopping else 30)
        if chores and not self.is_stopping:
            with suppress(DatabaseError):
                self.heartbeat.beat(Activity.RESTING)

    def _ring(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def _notice_start(self, attempt: Attempt) -> None:
        if signals.job_started.receivers:
            self._notifier.post([Notice(signals.job_started, attempt.run, {})])
            self._notifier.tend()
