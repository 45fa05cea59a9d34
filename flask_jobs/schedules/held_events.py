"""Events for a listener that is paused, or whose workers are away, are kept until it is back."""

from flask_jobs.client.client import Client
from flask_jobs.lifecycle import changes, holds, joins, listeners
from flask_jobs.lifecycle.events import Skip
from flask_jobs.lifecycle.holds import Awaited
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.schedules import ScheduleRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.store import pauses, runs, schedules, workers
from flask_jobs.store.transaction import Transaction

_BATCH = 1000


def is_kept_for(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener that is not listening now gets its events later."""
    if listener.retired and not _is_away(db, catalog, listener):
        return False
    return not listeners.is_switched_off(listener, listener.rule())


def settle(client: Client) -> None:
    """Release the held runs of listeners that are back, and skip those of deleted ones.

    This goes by what is stored, so it also finds a run that was committed just after a resume.
    """
    database = client.database
    for name in database.read(lambda db: list(holds.listeners(db))):
        while (changed := database.write(_settle_batch, name)) is not None:
            client.wake()
            client.wake_celery({run.queue for run in changed})


def _settle_batch(db: Transaction, name: str) -> list[RunRecord] | None:
    listener = schedules.get(db, name)
    if listener and (listener.retired or not listener.rule().enabled):
        return None
    if not (found := holds.naming(db, [Awaited.LISTENER], [name], _BATCH)):
        return None
    held = runs.lock(db, [hold.run for hold in found])
    if listener is None:
        holds.remove(db, found)
        return changes.apply(db, [(run, Skip("Its schedule was deleted.")) for run in held])
    pauses.note_resumed(db, listener.job)
    return changes.apply(db, joins.release(db, found, keeps_run_at=True))


def _is_away(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener retired for lack of workers, not because it was removed."""
    if listener.name in catalog.declared and workers.newest_release(db) == listener.release:
        return True  # The newest release has it, and its workers may be yet to start.
    is_removed = listener.job in catalog.jobs and listener.name not in catalog.declared
    return not is_removed and listeners.is_away(db, listener)
