"""Ties an enqueue to the transaction of a SQLAlchemy session."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.orm import Session

from flask_jobs.client import outbox
from flask_jobs.client.client import Client
from flask_jobs.client.commit_hooks import before_commit, on_commit, unwrap
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.run import NameInUse, Run, after_commit
from flask_jobs.model.errors import DatabaseError, InvalidValue
from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.store import enqueuing, migrations, runs
from flask_jobs.store import outbox as table
from flask_jobs.store.location import remember_engine
from flask_jobs.store.transaction import Transaction


def enqueue_in(client: Client, given: Any, make: MakeRuns, after: Sequence[RunRecord]) -> list[Run]:
    """Store runs if, and only if, the session's transaction commits."""
    connection = connection_of(session := unwrap(given))
    if client.database.is_at(connection.engine.url):
        return _in_jobs_database(client, session, connection, make, after)
    return _through_outbox(client, session, connection, make, after)


def connection_of(given: Any) -> Connection:
    """The session's connection. With several databases, one that it is changing a row in."""
    session = unwrap(given)
    changed = [inspect(row) for row in (*session.new, *session.dirty)]
    if transaction := session.get_transaction():  # Only it knows what has been flushed.
        changed += [*transaction._new, *transaction._dirty]
    binds = [session.get_bind(mapper) for mapper in dict.fromkeys(s.mapper for s in changed)]
    with suppress(UnboundExecutionError):
        if not binds or session.get_bind() in binds:
            return session.connection()
    if not binds:
        raise InvalidValue("session", "it has no default database, and has changed no row yet.")
    return session.connection(bind_arguments={"bind": binds[0]})


def _in_jobs_database(
    client: Client,
    session: Session,
    connection: Connection,
    make: MakeRuns,
    after: Sequence[RunRecord],
) -> list[Run]:
    def store(db: Transaction) -> Enqueued:
        made = make(db)
        return Enqueued(made, enqueuing.add(db, made, after, lock_duplicate=True))

    def committed() -> None:
        client.database.wake_workers()
        after_commit(client, new=enqueued.new())

    enqueued = client.database.within(connection, store)
    on_commit(session, committed)
    return enqueued.handles(client)


def _through_outbox(
    client: Client,
    session: Session,
    connection: Connection,
    make: MakeRuns,
    after: Sequence[RunRecord],
) -> list[Run]:
    def preview(db: Transaction) -> tuple[str, Enqueued]:
        made = make(db)
        as_due = [run._replace(stage=Stage.BLOCKED.value) for run in made] if after else made
        others = (
            runs.duplicate_of(db, r) or (r.name and runs.holder_of(db, r.name)) for r in as_due
        )
        expected = [other or run for other, run in zip(others, made, strict=True)]
        return migrations.database_id(db), Enqueued(made, expected)

    database_id, enqueued = client.database.read(preview)
    handles = enqueued.handles(client)
    entries = list(table.entries_for(enqueued.made, after))
    engine = connection.engine
    is_test = client.app.testing or client.under_test
    if uses_outbox := bool(entries) and table.is_lasting(engine) and not is_test:
        remember_engine(client.app, engine)
        write = partial(_write_rows, client, connection, database_id, entries)
        if _can_roll_back(session, connection):
            write()
        else:
            before_commit(session, write)

    def committed() -> None:
        if not uses_outbox:
            outbox.store_without_outbox(client, entries)
        elif not outbox.move_committed(client, engine, database_id, [e.id for e in entries]):
            return
        if after or any(run.name or run.fingerprint for run in enqueued.made):
            with suppress(DatabaseError):  # The runs are stored. Only the handles stay as they are.
                client.database.read(_update_handles, handles, enqueued.made)

    on_commit(session, committed)
    return handles


def _can_roll_back(session: Session, connection: Connection) -> bool:
    """Python's SQLite driver sends no BEGIN for a savepoint, whose release may therefore commit."""
    in_sqlite_savepoint = connection.dialect.name == "sqlite" and session.in_nested_transaction()
    return not (in_sqlite_savepoint or connection._is_autocommit_isolation())


def _write_rows(
    client: Client, connection: Connection, database_id: str, entries: list[table.Entry]
) -> None:
    table.ensure_table(connection, may_create=client.settings.auto_migrate)
    try:
        for entry in entries:
            _refuse_name_in_outbox(client, connection, database_id, entry.runs[0])
            table.add(connection, database_id, entry)
    except DBAPIError:
        table.forget(connection.engine)  # The table may have been dropped.
        raise


def _refuse_name_in_outbox(
    client: Client, connection: Connection, database_id: str, run: RunRecord
) -> None:
    holder = run.name and table.holder_of(connection, database_id, run.name)
    if holder and not (run.fingerprint and run.fingerprint == holder.fingerprint):
        raise NameInUse(Run(client, holder))


def _update_handles(db: Transaction, handles: list[Run], made: list[RunRecord]) -> None:
    for handle, run in zip(handles, made, strict=True):
        if stored := outbox.as_stored(db, run.id):
            handle.record, handle.duplicate = stored, stored.id != run.id
