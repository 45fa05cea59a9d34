"""`run.notify`: values for a run's `wait_for`."""

from typing import Any

from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.database.migrations import database_id
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, fan_outs, waits
from flask_jobs.model import limits
from flask_jobs.model.errors import NotFound, Refused
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.steps import Notification
from flask_jobs.model.values import codec, validators
from flask_jobs.store import runs, search, steps
from flask_jobs.store.search import RunFilter


def draft(run_id: str, topic: str, value: Any, once: object = None) -> Notification:
    topic = validators.parse_value("topic", topic, validators.name)
    encoded = None if value is None else codec.encode(value, f"the value for {topic!r}")
    key = None if once is None else validators.parse_value("once", once, validators.key)
    return Notification(new_id(), run_id, topic, 0, encoded, key)


def store(db: Transaction, run: RunRecord, new: Notification) -> tuple[bool, list[RunRecord]]:
    """Returns whether it has come in time, and the run if that woke. `run` is as last seen."""
    stored = next(iter(runs.lock(db, [run.id])), None)
    if steps.is_repeat(db, new):
        return True, []
    if not _can_be_notified(db, stored or run):
        return False, []
    if stored is None:
        raise NotFound(
            f"Run {run.id} is not in the jobs database. If it was enqueued with session=, "
            "commit first, or pass that session to notify too."
        )
    is_in_time = not waits.has_run_out(db, run.id, new.topic)
    steps.add_notification(db, new)
    return is_in_time, changes.wake(db, run.id)


def store_for_each(
    db: Transaction, where: RunFilter, ids: list[str], new: Notification
) -> tuple[int, list[RunRecord]]:
    """Notify those of these runs that still match. Returns for how many in time, and who woke."""
    matching, woken = search.lock_matching(db, where, ids), []
    in_time = 0
    for run_id in (i for i in matching if steps.count_unread(db, i) < limits.STEPS):
        in_time += not waits.has_run_out(db, run_id, new.topic)
        steps.add_notification(db, new._replace(id=new_id(), run=run_id))
        woken += changes.wake(db, run_id)
    return in_time, woken


def store_on_commit(
    client: Client, run: RunRecord, notification: Notification, session: Any
) -> bool:
    from flask_jobs.client.outbox import (
        app_transaction,
        writing,  # These load SQLAlchemy.
    )
    from flask_jobs.store.outbox import Entry

    def look(db: Transaction) -> tuple[Notification | None, bool]:
        """What to store, with the time of this call, and whether it is in time."""
        if steps.is_repeat(db, notification):
            return None, True
        if not _can_be_notified(db, runs.get(db, run.id) or run):  # It may be in the same outbox.
            return None, False
        is_in_time = not waits.has_run_out(db, run.id, notification.topic)
        return notification._replace(at=db.now), is_in_time

    def store_unwoken(db: Transaction) -> bool:
        timed, is_in_time = look(db)
        if timed:
            steps.add_notification(db, timed)
            # The run is woken afterwards, since its lock would hold up workers until the commit.
            fan_outs.add(db, [run.id], fan_outs.Action.WAKE)
        return is_in_time

    def wake() -> None:
        database.wake_workers()
        after_commit(client)

    database, transaction = client.database, app_transaction.join(session)
    if database.is_at(transaction.connection.engine.url):
        transaction.on_commit(wake)
        return database.within(transaction.connection, store_unwoken)
    timed, is_in_time = database.read(look)
    if timed:
        entries = [Entry([], (), timed)]
        writing.write(client, transaction, database.read(database_id), entries)
    return is_in_time


def _can_be_notified(db: Transaction, run: RunRecord) -> bool:
    if run.finished_at is None and steps.count_unread(db, run.id) >= limits.STEPS:
        raise Refused(
            f"Run {run.id} has {limits.STEPS:,} unread notifications, which is the limit."
        )
    return run.finished_at is None
