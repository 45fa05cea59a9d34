"""Puts runs and notifications into the outbox, as part of the app's transaction."""

from collections.abc import Callable

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from flask_jobs.client import outbox
from flask_jobs.client.app_transaction import AppTransaction
from flask_jobs.client.client import Client
from flask_jobs.log import logger
from flask_jobs.store import outbox as table
from flask_jobs.store.location import engines_of, remember_engine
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
    uses_outbox = bool(entries) and outbox.is_needed(client, engine)
    if uses_outbox:
        _look_after(client, engine)
        table.ensure_table(connection, may_create=client.settings.auto_migrate)
        try:
            for entry in entries:
                check(entry)
                table.add(connection, database_id, entry)
        except DBAPIError:
            table.forget(engine)  # The table may have been dropped.
            raise

    def committed() -> None:
        if not uses_outbox:
            outbox.store_without_outbox(client, entries)
        elif not outbox.move_committed(client, engine, database_id, [e.id for e in entries]):
            return
        on_moved()

    transaction.on_commit(committed)


def _look_after(client: Client, engine: Engine) -> None:
    """Only this process can learn of an engine in this way, so a crash would leave rows behind."""
    if all(known.url != engine.url for known in engines_of(client.app)):
        logger.warning(
            "Workers do not know the outbox in %s, so a crash just after a commit would leave its "
            "runs there. Call jobs.use_outbox(engine) where you make that engine.",
            table.label_of(engine),
        )
    remember_engine(client.app, engine)
