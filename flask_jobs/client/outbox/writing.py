"""Puts runs and notifications into the outbox, as part of the app's transaction."""

from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from flask_jobs.client.client import Client
from flask_jobs.client.outbox import moving
from flask_jobs.client.outbox.app_transaction import AppTransaction
from flask_jobs.store import outbox as table
from flask_jobs.store.outbox import Entry


def write(
    client: Client,
    transaction: AppTransaction,
    database_id: str,
    entries: list[Entry],
    *,
    check: Callable[[Entry], None] = lambda entry: None,
    on_moved: Callable[[], None] = lambda: None,
) -> None:
    """`check` may refuse a row. `on_moved` is called once the jobs database has them all."""
    connection, engine = transaction.connection, transaction.connection.engine
    uses_outbox = bool(entries) and moving.is_needed(client, engine)
    if uses_outbox:
        moving.look_after(client, engine)
        table.TABLE.ensure(connection, may_create=client.settings.auto_migrate)
        try:
            for entry in entries:
                check(entry)
                table.add(connection, database_id, entry)
        except DBAPIError:
            table.TABLE.forget(engine)  # The table may have been dropped.
            raise

    def committed() -> None:
        if not uses_outbox:
            moving.store_without_outbox(client, entries)
        elif not moving.move_committed(client, engine, database_id, [e.id for e in entries]):
            return
        on_moved()

    transaction.on_commit(committed)
