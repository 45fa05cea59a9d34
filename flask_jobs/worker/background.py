"""The threads beside a worker's loop. Each repeats one duty, so that none holds up another."""

import threading
from collections.abc import Callable

from flask_jobs import clock, instrumentation
from flask_jobs.model.errors import DatabaseError
from flask_jobs.store.database import Database
from flask_jobs.worker import duties
from flask_jobs.worker.duties import Duty
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.rescue import Rescuer

_LISTEN_AGAIN_AFTER = 2.0


class BackgroundThreads:
    def __init__(
        self, heartbeat: Heartbeat, maintenance: Maintenance, rescuer: Rescuer | None
    ) -> None:
        self._heartbeat = heartbeat
        self._maintenance = maintenance
        self._rescuer = rescuer
        self._ended = threading.Event()
        self._has_rescued = threading.Event()
        self._has_swept = threading.Event()
        self._is_sweeping = self._stays = False
        self._joined: list[threading.Thread] = []
        """Those that `end` waits for."""

    @property
    def has_caught_up(self) -> bool:
        """Whether the first look for runs that other processes left behind is over."""
        return self._has_rescued.is_set() and (self._has_swept.is_set() or not self._is_sweeping)

    def start(self) -> None:
        maintaining = duties.maintaining(self._maintenance, self._maintenance_tasks())
        try:
            for duty in (duties.beating(self._heartbeat), maintaining):
                self._joined.append(self._start(duty))
        except RuntimeError:  # Out of threads. The worker tries again.
            self.end(timeout=0.5)
            raise

    def stay(self, database: Database, wake: Callable[[], None]) -> None:
        """Start what only a worker that stays has time for."""
        if not self._stays:
            self._stays = True
            self._start(Duty("listener", lambda: self._listen(database, wake)))
            self._start(duties.migrating(self._maintenance))
            if self._rescuer:
                self._start(duties.watching_siblings(self._rescuer))

    def end(self, timeout: float) -> None:
        self._ended.set()
        deadline = clock.monotonic() + timeout
        for thread in self._joined:
            thread.join(max(0, deadline - clock.monotonic()))

    def _maintenance_tasks(self) -> list[Callable[[], None]]:
        maintenance, rescuer = self._maintenance, self._rescuer

        def tidy() -> None:
            maintenance.tidy(should_go_on=lambda: not self._ended.is_set())

        if rescuer is None:
            return [self._has_rescued.set, tidy]
        return [
            rescuer.rescue_ended,
            rescuer.rescue_silent,
            self._start_sweeping,
            maintenance.settle_held_events,
            self._has_rescued.set,
            maintenance.send_health_changed,
            tidy,
        ]

    def _start_sweeping(self) -> None:
        """Only once the app has an engine, which may be long after the worker has started."""
        if not self._is_sweeping and self._maintenance.has_outboxes():
            every = self._heartbeat.interval
            self._start(duties.sweeping(self._maintenance, every, on_swept=self._has_swept.set))
            self._is_sweeping = True

    def _listen(self, database: Database, wake: Callable[[], None]) -> float | None:
        try:
            database.listen(wake, self._ended)
        except DatabaseError:  # The worker itself reports the outage.
            return _LISTEN_AGAIN_AFTER
        return None

    def _start(self, duty: Duty) -> threading.Thread:
        def repeat() -> None:
            pause: float | None = duty.first_after
            while pause is not None and not self._ended.wait(pause):
                with instrumentation.suppressed():
                    pause = duty.step()
            duty.on_end()

        thread = threading.Thread(target=repeat, name=f"jobs-{duty.name}", daemon=True)
        thread.start()
        return thread
