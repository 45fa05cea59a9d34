"""What a worker does now and then beside its loop, each as a plain step that starts no thread."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.error_log import ErrorLog
from flask_jobs.model.errors import DatabaseError, JobsError
from flask_jobs.store import failing_duties
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.rescue import Rescuer

_WATCH_SIBLINGS_EVERY = 0.5

Task = Callable[[], None]


class Duty(NamedTuple):
    name: str
    step: Callable[[], float | None]
    """Does it once. Returns the seconds until the next time, or None if it is done for good."""
    first_after: float = 0.0
    on_end: Task = lambda: None


class Round:
    """Tasks that are done in order. One that fails keeps no other from it, and shows in health."""

    def __init__(self, client: Client, activity: str, tasks: Mapping[str, Task]) -> None:
        """Each name must fit into a sentence such as "Pruning runs has kept failing"."""
        self._client = client
        self._tasks = tasks
        self._log = ErrorLog(activity)

    def go(self) -> None:
        errors = _try(self._log, self._tasks)
        database, release = self._client.database, self._client.catalog.release.id
        with suppress(DatabaseError):  # The health check meets an outage by itself.
            failing = {
                f.duty for f in database.read(failing_duties.current) if f.release == release
            }
            if any(errors.values()) or failing & errors.keys():
                database.write(failing_duties.note, release, errors)


def beating(heartbeat: Heartbeat) -> Duty:
    errors = ErrorLog("The jobs heartbeat")

    def step() -> float:
        has_failed = _try(errors, {"beat": heartbeat.beat})["beat"]
        return min(heartbeat.interval, errors.backoff()) if has_failed else heartbeat.interval

    return Duty("heartbeat", step, first_after=heartbeat.interval)


def watching_siblings(rescuer: Rescuer) -> Duty:
    errors = ErrorLog("Rescuing runs")

    def rescue() -> None:
        with suppress(DatabaseError):  # Maintenance reports the outage.
            rescuer.rescue_ended()

    def step() -> float:
        _try(errors, {"rescue": rescue})
        return _WATCH_SIBLINGS_EVERY

    return Duty("siblings", step, first_after=_WATCH_SIBLINGS_EVERY)


def _try(log: ErrorLog, tasks: Mapping[str, Task]) -> dict[str, str | None]:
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
