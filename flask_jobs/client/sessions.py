"""Ties an enqueue to the transaction of a SQLAlchemy session."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.outbox import app_transaction, writing
from flask_jobs.client.outbox.app_transaction import AppTransaction
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.database import migrations
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import enqueuing
from flask_jobs.lifecycle.events import Block
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.uniqueness import is_same_call
from flask_jobs.store import outbox as table
from flask_jobs.store import runs


def enqueue_in(client: Client, given: Any, make: MakeRuns, after: Sequence[RunRecord]) -> list[Run]:
    """Store runs if, and only if, the session's transaction commits."""
    transaction = app_transaction.join(given)
    if client.database.is_at(transaction.connection.engine.url):
        return _in_jobs_database(client, transaction, make, after)
    return _through_outbox(client, transaction, make, after)


def _in_jobs_database(
    client: Client, transaction: AppTransaction, make: MakeRuns, after: Sequence[RunRecord]
) -> list[Run]:
    def store(db: Transaction) -> Enqueued:
        made = make(db)
        stays_open = client.database.kind != "sqlite"  # There, it keeps all other writers out.
        return Enqueued(made, enqueuing.add(db, made, after, stays_open=stays_open))

    def committed() -> None:
        client.database.wake_workers()
        after_commit(client, new=enqueued.new())

    enqueued = client.database.within(transaction.connection, store)
    transaction.on_commit(committed)
    return enqueued.handles(client)


def _through_outbox(
    client: Client, transaction: AppTransaction, make: MakeRuns, after: Sequence[RunRecord]
) -> list[Run]:
    def preview(db: Transaction) -> tuple[str, Enqueued]:
        made = make(db)
        as_due = [decide(run, Block(), db.now) for run in made] if after else made
        others = (
            runs.duplicate_of(db, r) or (r.name and runs.holder_of(db, r.name)) for r in as_due
        )
        expected = [other or run for other, run in zip(others, made, strict=True)]
        return migrations.database_id(db), Enqueued(made, expected)

    database_id, enqueued = client.database.read(preview)
    handles = enqueued.handles(client)
    for handle, run in zip(handles, enqueued.made, strict=True):
        handle._in_outbox = run if handle.duplicate else None

    def update_handles() -> None:
        if after or any(run.name or run.fingerprint or run.once for run in enqueued.made):
            with suppress(DatabaseError):  # The runs are stored. Only the handles stay as they are.
                client.database.read(_update_handles, handles, enqueued.made)

    connection = transaction.connection
    writing.write(
        client,
        transaction,
        database_id,
        table.entries_for(enqueued.made, after),
        check=lambda entry: _refuse_name_in_outbox(client, connection, database_id, entry.runs[0]),
        on_moved=update_handles,
    )
    return handles


def _refuse_name_in_outbox(
    client: Client, connection: Connection, database_id: str, run: RunRecord
) -> None:
    holder = run.name and table.holder_of(connection, database_id, run.name)
    if holder and not is_same_call(run, holder):
        raise NameInUse(Run(client, holder))


def _update_handles(db: Transaction, handles: list[Run], made: list[RunRecord]) -> None:
    for handle, run in zip(handles, made, strict=True):
        if stored := runs.as_stored(db, run.id):
            handle.record, handle.duplicate, handle._in_outbox = stored, stored.id != run.id, None
