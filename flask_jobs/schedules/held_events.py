"""Events for a listener that is paused, or whose workers are away, are kept until it is back."""

from datetime import timedelta

from flask_jobs.client.client import Client
from flask_jobs.lifecycle import changes, held_events
from flask_jobs.lifecycle.events import Event, ListenerAway, ListenerBack, Skip
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model import codec
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.schedules import ScheduleRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.store import pauses, schedules, workers
from flask_jobs.store.transaction import Transaction

KEPT_WHILE_AWAY = timedelta(days=7)
_REMOVED_AFTER = timedelta(days=30)
"""A job that no worker has had for this long has been removed, and gets no more events."""


def is_kept_for(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener that is not listening now gets its events later."""
    if listener.retired and not _is_away(db, catalog, listener):
        return False
    # Code or config switch a listener off for good, as on staging. An operator does it for a while.
    return bool(listener.event) or codec.decode(listener.edits).get("enabled") is False


def behind_those_held(db: Transaction, run: RunRecord) -> RunRecord:
    """Held runs are released in batches, which the new run of an ordered job must not overtake."""
    is_behind = held_events.count(db, run.schedule or "", 1)
    return decide(run, ListenerAway(), db.now) if is_behind else run


def settle(client: Client) -> None:
    """Release the held runs of listeners that are back, and skip those that are kept no longer.

    This goes by what is stored, so it also finds a run that was committed just after a resume.
    """
    database = client.database
    for name in database.read(lambda db: list(held_events.listeners(db))):
        while changed := database.write(_settle_batch, name):
            client.wake()
            client.wake_celery({run.queue for run in changed})


def _settle_batch(db: Transaction, name: str) -> list[RunRecord]:
    listener = schedules.get(db, name)
    if listener and not listener.retired and not listener.rule().enabled:
        return []
    held = held_events.lock_oldest(db, name, held_events.BATCH)
    event: Event = ListenerBack()
    if listener is None:
        event = Skip("Its schedule was deleted.")
    elif listener.retired:
        event = Skip(f"No worker had its job for {KEPT_WHILE_AWAY.days} days.")
        held = [run for run in held if run.run_at < db.now - KEPT_WHILE_AWAY.total_seconds()]
        schedules.mark_untrimmed(db, [name] if held else [])
    else:
        pauses.note_resumed(db, listener.job)
    return changes.apply(db, [(run, event) for run in held])


def _is_away(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener retired for lack of workers, not because it was removed."""
    if listener.name in catalog.declared and workers.newest_release(db) == listener.release:
        return True  # The newest release has it, and its workers may be yet to start.
    if not listener.needs or (
        listener.job in catalog.jobs and listener.name not in catalog.declared
    ):
        return False
    release = workers.releases(db, [listener.release or ""]).get(listener.release or "")
    return release is not None and db.now - release.seen_at < _REMOVED_AFTER.total_seconds()
