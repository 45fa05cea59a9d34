"""The threads beside a worker's loop: for its heartbeat, rescue, maintenance, and to listen."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from flask_jobs import instrumentation
from flask_jobs.error_log import ErrorLog
from flask_jobs.model.errors import DatabaseError
from flask_jobs.store.database import Database
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.rescue import Rescuer

_WATCH_SIBLINGS_EVERY = 0.5
_LISTEN_AGAIN_AFTER = 2.0
_MIGRATE_AGAIN_AFTER = 60.0


class BackgroundThreads:
    def __init__(
        self, heartbeat: Heartbeat, maintenance: Maintenance, rescuer: Rescuer | None
    ) -> None:
        self._ended = threading.Event()
        self._heartbeat = heartbeat
        self._maintenance = maintenance
        self._rescuer = rescuer
        self._stays = False
        self._has_rescued = False
        self._sweeping: threading.Thread | None = None
        self._has_swept = False
        # The heartbeat has a thread to itself, so that nothing slow can cost a worker its runs.
        self._threads = [self._start("heartbeat", self._beat)]
        try:
            self._threads.append(self._start("maintenance", self._maintain))
        except RuntimeError:  # Out of threads. The worker tries again.
            self.end(timeout=0.5)
            raise

    @property
    def has_caught_up(self) -> bool:
        """Whether the first look for runs that other processes left behind is over."""
        return self._has_rescued and (self._has_swept or not self._sweeping)

    def stay(self, database: Database, wake: Callable[[], None]) -> None:
        """Start what only a worker that stays has time for."""
        if not self._stays:
            self._stays = True
            self._start("listener", lambda: self._listen(database, wake))
            self._start("migration", self._finish_migrations)
            if rescuer := self._rescuer:
                self._start("siblings", lambda: self._watch_siblings(rescuer))

    def end(self, timeout: float) -> None:
        self._ended.set()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start(self, name: str, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name=f"jobs-{name}", daemon=True)
        thread.start()
        return thread

    def _beat(self) -> None:
        errors, pause = ErrorLog("The jobs heartbeat"), self._heartbeat.interval
        while not self._ended.wait(pause):
            went_well = _try(errors, self._heartbeat.beat)
            pause = self._heartbeat.interval if went_well else min(pause, errors.backoff())

    def _maintain(self) -> None:
        errors, maintenance = ErrorLog("Maintenance for jobs"), self._maintenance
        tasks: list[Callable[[], None]] = [self._note_rescued]
        if rescuer := self._rescuer:
            tasks = [
                rescuer.rescue_ended,
                rescuer.rescue_silent,
                self._start_sweeping,
                maintenance.settle_held_events,
                self._note_rescued,
                maintenance.send_health_changed,
            ]
        tasks.append(lambda: maintenance.tidy(lambda: not self._ended.is_set()))
        _try(errors, *tasks)
        while not self._ended.wait(maintenance.pause):
            _try(errors, maintenance.sync_schedules, *tasks)

    def _note_rescued(self) -> None:
        self._has_rescued = True

    def _watch_siblings(self, rescuer: Rescuer) -> None:
        def rescue() -> None:
            with suppress(DatabaseError):  # Maintenance reports the outage.
                rescuer.rescue_ended()

        errors = ErrorLog("Rescuing runs")
        while not self._ended.wait(_WATCH_SIBLINGS_EVERY):
            _try(errors, rescue)

    def _start_sweeping(self) -> None:
        """On a thread of its own, since rescue must not wait for the app's database."""
        if not self._sweeping and self._maintenance.has_outboxes():
            self._sweeping = self._start("outbox", self._sweep)

    def _sweep(self) -> None:
        errors = ErrorLog("Moving runs from the outbox")
        with closing(self._maintenance):
            while True:
                _try(errors, self._maintenance.sweep_outboxes)
                self._has_swept = True
                if self._ended.wait(self._heartbeat.interval):
                    return

    def _finish_migrations(self) -> None:
        errors = ErrorLog("Upgrading the jobs database")
        while not _try(errors, self._maintenance.finish_migrations):
            if self._ended.wait(_MIGRATE_AGAIN_AFTER):
                return

    @instrumentation.suppressed()
    def _listen(self, database: Database, wake: Callable[[], None]) -> None:
        while not self._ended.is_set():
            try:
                database.listen(wake, self._ended)
                return
            except DatabaseError:  # The worker itself reports the outage.
                self._ended.wait(_LISTEN_AGAIN_AFTER)


@instrumentation.suppressed()
def _try(errors: ErrorLog, *tasks: Callable[[], None]) -> bool:
    """Whether all went well. One that fails does not keep the others from their turn."""
    went_well = True
    for task in tasks:
        try:
            task()
        except Exception as error:  # noqa: BLE001  It is logged, and the task comes round again.
            errors.report(error)
            went_well = False
    if went_well:
        errors.clear()
    return went_well
