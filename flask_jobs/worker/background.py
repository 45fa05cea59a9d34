"""A worker's duties beside its loop, and the threads that repeat them."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from flask_jobs import clock, instrumentation
from flask_jobs.client.client import Client
from flask_jobs.database.database import Database
from flask_jobs.log import ErrorLog
from flask_jobs.model.errors import DatabaseError, JobsError
from flask_jobs.store import key_values
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.rescue import Rescuer

_WATCH_SIBLINGS_EVERY = 0.5

Chore = Callable[[], None]


class Duty(NamedTuple):
    name: str
    step: Callable[[], float | None]
    """Does it once. Returns the seconds until the next time, or None if it is done for good."""
    first_after: float = 0.0
    on_end: Chore = lambda: None


class Round:
    """Tasks that are done in order. One that fails keeps no other from it, and shows in health."""

    def __init__(self, client: Client, activity: str, tasks: Mapping[str, Chore]) -> None:
        """Each name must fit into a sentence such as "Pruning runs has kept failing"."""
        self._client = client
        self._tasks = tasks
        self._log = ErrorLog(activity)

    def go(self) -> None:
        errors = _try(self._log, self._tasks)
        database, release = self._client.database, self._client.catalog.release.id
        with suppress(DatabaseError):  # The health check meets an outage by itself.
            failing = {
                f.duty for f in database.read(key_values.failing_duties) if f.release == release
            }
            if any(errors.values()) or failing & errors.keys():
                database.write(key_values.note_duty, release, errors)


def beating(heartbeat: Heartbeat) -> Duty:
    errors = ErrorLog("The jobs heartbeat")

    def step() -> float:
        has_failed = _try(errors, {"beat": heartbeat.beat})["beat"]
        return min(heartbeat.interval, errors.backoff()) if has_failed else heartbeat.interval

    return Duty("heartbeat", step, first_after=heartbeat.interval)


def _watching_siblings(rescuer: Rescuer) -> Duty:
    errors = ErrorLog("Rescuing runs")

    def rescue() -> None:
        with suppress(DatabaseError):  # Maintenance reports the outage.
            rescuer.rescue_ended()

    def step() -> float:
        _try(errors, {"rescue": rescue})
        return _WATCH_SIBLINGS_EVERY

    return Duty("siblings", step, first_after=_WATCH_SIBLINGS_EVERY)


def _try(log: ErrorLog, tasks: Mapping[str, Chore]) -> dict[str, str | None]:
    """For each task, its error in words that are safe to show, or None."""
    errors: dict[str, str | None] = dict.fromkeys(tasks)
    for name, task in tasks.items():
        try:
            task()
        except Exception as error:  # noqa: BLE001  It is logged, and the task comes round again.
            log.report(error)
            errors[name] = (
                str(error) if isinstance(error, JobsError) else f"{type(error).__name__}."
            )
    if not any(errors.values()):
        log.clear()
    return errors


_LISTEN_AGAIN_AFTER = 2.0


class BackgroundThreads:
    """The threads beside a worker's loop. Each repeats one duty, so that none holds up another."""

    def __init__(
        self,
        client: Client,
        heartbeat: Heartbeat,
        maintenance: Maintenance,
        rescuer: Rescuer | None,
    ) -> None:
        self._client = client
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
        try:
            for duty in (beating(self._heartbeat), self._maintaining()):
                self._joined.append(self._start(duty))
        except RuntimeError:  # Out of threads. The worker tries again.
            self.end(timeout=0.5)
            raise

    def stay(self, database: Database, wake: Callable[[], None]) -> None:
        """Start what only a worker that stays has time for."""
        if not self._stays:
            self._stays = True
            self._start(Duty("listener", lambda: self._listen(database, wake)))
            if self._rescuer:
                self._start(_watching_siblings(self._rescuer))

    def end(self, timeout: float) -> None:
        self._ended.set()
        deadline = clock.monotonic() + timeout
        for thread in self._joined:
            thread.join(max(0, deadline - clock.monotonic()))

    def _maintaining(self) -> Duty:
        maintenance, rescuer = self._maintenance, self._rescuer

        def sync_again() -> None:
            if self._has_rescued.is_set():  # The worker has done so just before the first round.
                maintenance.sync_schedules()

        tasks: dict[str, Chore] = {"Storing the schedules": sync_again}
        if rescuer:
            tasks["Rescuing the runs of ended workers"] = rescuer.rescue_ended
            tasks["Rescuing the runs of silent workers"] = rescuer.rescue_silent
            tasks["Looking for outboxes"] = self._start_sweeping
            tasks["Releasing held events"] = maintenance.settle_held_events
        tasks["Catching up"] = self._has_rescued.set
        if rescuer:
            tasks["Sending health_changed"] = maintenance.send_health_changed
        tasks["Checking the clock"] = maintenance.repair_clock
        tasks["Pruning old records"] = maintenance.prune_records
        tasks["Pruning runs"] = lambda: maintenance.prune_runs(lambda: not self._ended.is_set())
        upkeep = Round(self._client, "Maintenance for jobs", tasks)

        def step() -> float:
            upkeep.go()
            return maintenance.pause

        return Duty("maintenance", step)

    def _start_sweeping(self) -> None:
        """Only once the app has an engine, which may be long after the worker has started."""
        if self._is_sweeping or not self._maintenance.has_outboxes():
            return
        name = "Moving runs from the outbox"
        tasks = {
            name: self._maintenance.sweep_outboxes,
            "Deleting the markers of steps": self._maintenance.delete_stale_markers,
        }
        sweep = Round(self._client, name, tasks)

        def step() -> float:
            sweep.go()
            self._has_swept.set()
            return self._heartbeat.interval

        self._start(Duty("outbox", step, on_end=self._maintenance.close))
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
