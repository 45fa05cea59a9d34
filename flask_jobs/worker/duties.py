"""What a worker does now and then beside its loop, each as a plain step that starts no thread."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from flask_jobs.error_log import ErrorLog
from flask_jobs.model.errors import DatabaseError
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.rescue import Rescuer

_WATCH_SIBLINGS_EVERY = 0.5
_MIGRATE_AGAIN_AFTER = 60.0


class Duty(NamedTuple):
    name: str
    step: Callable[[], float | None]
    """Does it once. Returns the seconds until the next time, or None if it is done for good."""
    first_after: float = 0.0
    on_end: Callable[[], None] = lambda: None


def beating(heartbeat: Heartbeat) -> Duty:
    errors = ErrorLog("The jobs heartbeat")

    def step() -> float:
        went_well = _try(errors, heartbeat.beat)
        return heartbeat.interval if went_well else min(heartbeat.interval, errors.backoff())

    return Duty("heartbeat", step, first_after=heartbeat.interval)


def maintaining(maintenance: Maintenance, tasks: list[Callable[[], None]]) -> Duty:
    errors, is_first = ErrorLog("Maintenance for jobs"), True

    def step() -> float:
        nonlocal is_first
        # The worker has stored its schedules just before the first round.
        _try(errors, *([] if is_first else [maintenance.sync_schedules]), *tasks)
        is_first = False
        return maintenance.pause

    return Duty("maintenance", step)


def sweeping(maintenance: Maintenance, every: float, on_swept: Callable[[], None]) -> Duty:
    errors = ErrorLog("Moving runs from the outbox")

    def step() -> float:
        _try(errors, maintenance.sweep_outboxes, on_swept)
        return every

    return Duty("outbox", step, on_end=maintenance.close)


def watching_siblings(rescuer: Rescuer) -> Duty:
    errors = ErrorLog("Rescuing runs")

    def rescue() -> None:
        with suppress(DatabaseError):  # Maintenance reports the outage.
            rescuer.rescue_ended()

    def step() -> float:
        _try(errors, rescue)
        return _WATCH_SIBLINGS_EVERY

    return Duty("siblings", step, first_after=_WATCH_SIBLINGS_EVERY)


def migrating(maintenance: Maintenance) -> Duty:
    errors = ErrorLog("Upgrading the jobs database")

    def step() -> float | None:
        return None if _try(errors, maintenance.finish_migrations) else _MIGRATE_AGAIN_AFTER

    return Duty("migration", step)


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
