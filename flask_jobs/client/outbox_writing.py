"""Puts runs and notifications into the outbox, as part of a session's transaction."""

from collections.abc import Callable

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from flask_jobs.client import outbox
from flask_jobs.client.client import Client
from flask_jobs.client.commit_hooks import before_commit, can_roll_back, on_commit
from flask_jobs.store import outbox as table
from flask_jobs.store.location import remember_engine
from flask_jobs.store.outbox import Entry


def write(
    client: Client,
    session: Session,
    connection: Connection,
    database_id: str,
    entries: list[Entry],
    *,
    check: Callable[[Entry], None] = lambda entry: None,
    on_moved: Callable[[], None] = lambda: None,
) -> None:
    """`check` may refuse a row. `on_moved` is called once the jobs database has them all."""
    engine = connection.engine

    def write_rows() -> None:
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

    is_test = client.app.testing or client.under_test
    uses_outbox = bool(entries) and table.is_lasting(engine) and not is_test
    if uses_outbox:
        remember_engine(client.app, engine)
        if can_roll_back(session, connection):
            write_rows()
        else:
            before_commit(session, write_rows)
    on_commit(session, committed)
