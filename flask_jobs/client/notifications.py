"""`run.notify`: values for a run's `wait_for`."""

from typing import Any

from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.model import codec, limits, validators
from flask_jobs.model.errors import NotFound, Refused
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.steps import Notification
from flask_jobs.store import changes, fan_outs, runs, steps
from flask_jobs.store.migrations import database_id
from flask_jobs.store.transaction import Transaction


def notify(client: Client, run: RunRecord, topic: str, value: Any, session: Any) -> bool:
    """`run` is as the caller last saw it."""
    topic = validators.parse_value("topic", topic, validators.name)
    encoded = None if value is None else codec.encode(value, f"the value for {topic!r}")
    notification = Notification(new_id(), run.id, topic, 0, encoded)
    if session is not None:
        return _notify_on_commit(client, run, notification, session)

    def store(db: Transaction) -> list[RunRecord] | None:
        stored = next(iter(runs.lock(db, [run.id])), None)
        if not _can_be_notified(db, stored or run):
            return None
        if stored is None:
            raise NotFound(
                f"Run {run.id} is not in the jobs database. If it was enqueued with session=, "
                "commit first, or pass that session to notify too."
            )
        steps.add_notification(db, notification)
        return changes.wake(db, run.id)

    woken = client.database.write(store)
    after_commit(client, woken or ())
    return woken is not None


def _notify_on_commit(
    client: Client, run: RunRecord, notification: Notification, given: Any
) -> bool:
    from flask_jobs.client import commit_hooks, outbox_writing  # These load SQLAlchemy.
    from flask_jobs.store.outbox import Entry

    def can_be_notified(db: Transaction) -> bool:
        return _can_be_notified(db, runs.get(db, run.id) or run)  # It may be in the same outbox.

    def store(db: Transaction) -> bool:
        if is_accepted := can_be_notified(db):
            steps.add_notification(db, notification)
            # The run is woken afterwards, since its lock would hold up workers until the commit.
            fan_outs.add(db, run.id, fan_outs.Action.WAKE)
        return is_accepted

    def wake() -> None:
        database.wake_workers()
        after_commit(client)

    database, session = client.database, commit_hooks.unwrap(given)
    connection = commit_hooks.connection_of(session)
    if database.is_at(connection.engine.url):
        commit_hooks.on_commit(session, wake)
        return database.within(connection, store)
    if is_accepted := database.read(can_be_notified):
        entries = [Entry([], (), notification)]
        outbox_writing.write(client, session, connection, database.read(database_id), entries)
    return is_accepted


def _can_be_notified(db: Transaction, run: RunRecord) -> bool:
    if run.finished_at is None and steps.count_unread(db, run.id) >= limits.STEPS:
        raise Refused(
            f"Run {run.id} has {limits.STEPS:,} unread notifications, which is the limit."
        )
    return run.finished_at is None
