"""The outbox: a table in the app's own database, for runs that are enqueued with its session.

The app may use any database that SQLAlchemy knows, so these statements are built with SQLAlchemy.
"""

import functools
import hashlib
import json
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from flask_jobs import clock
from flask_jobs.model.batching import in_batches
from flask_jobs.model.errors import SchemaError
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import Notification
from flask_jobs.model.text import first_line
from flask_jobs.store.migrations import FORMAT, v3

TABLE = "flask_jobs_outbox"

_RUNS_IN_A_ROW = 500
_CHARACTERS_IN_A_ROW = 1_000_000  # MariaDB refuses a statement of over 16 MiB.
_MAY_NOT_CREATE = "JOBS_AUTO_MIGRATE is off"
_TABLE_IS_NEWER_THAN_SNAPSHOT = 1412  # MariaDB's and MySQL's number for that error.

_with_table: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


class Entry(NamedTuple):
    """A row: some runs and the runs that they are to start after, or else a notification."""

    runs: list[RunRecord]
    after: Sequence[RunRecord]
    notification: Notification | None = None

    @property
    def id(self) -> str:
        return (self.notification or self.runs[0]).id


def entries_for(runs: list[RunRecord], after: Sequence[RunRecord]) -> list[Entry]:
    def size_of(run: RunRecord) -> int:
        return len(run.arguments) + len(run.meta or "")

    batches = in_batches(runs, size_of, count=_RUNS_IN_A_ROW, size=_CHARACTERS_IN_A_ROW)
    return [Entry(batch, after) for batch in batches]


def exists(engine: sa.Engine) -> bool:
    if engine not in _with_table:
        url = engine.url
        is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
        if is_file and not Path(url.database or "").exists():  # Connecting would make it.
            return False
        with engine.connect() as connection:
            if not sa.inspect(connection).has_table(TABLE, _table(connection).schema):
                return False
        _with_table.add(engine)
    return True


def forget(engine: sa.Engine) -> None:
    """Look for the table again next time, as after an error."""
    _with_table.discard(engine)


def create(engine: sa.Engine) -> None:
    """Make the table, in a transaction of its own."""
    try:
        with engine.begin() as connection:
            _table(connection).create(connection, checkfirst=True)
    except sa.exc.DBAPIError as error:
        if not exists(engine):  # Otherwise another process was first.
            raise _missing(engine, first_line(error.orig)) from error


def ensure_table(connection: sa.Connection, *, may_create: bool) -> None:
    """Make sure of the table, although the app has a transaction open on `connection`."""
    engine = connection.engine
    if connection.dialect.name == "sqlite":
        # Another connection would wait for this one's write lock. And SQLite, unlike MariaDB, can
        # make a table without committing, once the driver has been made to begin.
        driver: Any = connection.connection.driver_connection
        if not driver.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        if may_create:
            connection.execute(sa.schema.CreateTable(_table(connection), if_not_exists=True))
        elif not sa.inspect(connection).has_table(TABLE):
            raise _missing(engine, _MAY_NOT_CREATE)
    elif engine not in _with_table:
        own = engine_like(engine)  # The app's pool may be full, or share the open connection.
        try:
            if may_create:
                create(own)
            elif not exists(own):
                raise _missing(engine, _MAY_NOT_CREATE)
        finally:
            own.dispose()
        _with_table.add(engine)


def engine_like(app_engine: sa.Engine) -> sa.Engine:
    """One that connects as the app's does, but uses neither its connections nor its `echo`."""
    return sa.Engine(app_engine.pool.recreate(), app_engine.dialect, app_engine.url)


def add(connection: sa.Connection, database_id: str, entry: Entry) -> None:
    after = [
        RunRecord(p.id, p.job, "", "", stage=p.stage, finished_at=p.finished_at)
        for p in entry.after
    ]
    row = {
        "id": entry.id,
        "jobs_database": database_id,
        "format": FORMAT,
        "created_at": int(clock.now()),
        "run_name": _digest(entry.runs[0].name) if entry.runs else None,
        "payload": json.dumps(
            {
                "runs": _encode(entry.runs),
                "after": _encode(after),
                "notification": entry.notification,
            }
        ),
    }
    connection.execute(_table(connection).insert(), row)


def holder_of(connection: sa.Connection, database_id: str, name: str) -> RunRecord | None:
    """A run of this name that is waiting in the outbox."""
    table = _table(connection)
    try:
        found = _select(connection, database_id, table.c.run_name == _digest(name), 1)
    except sa.exc.DBAPIError as error:
        if error.orig is None or error.orig.args[:1] != (_TABLE_IS_NEWER_THAN_SNAPSHOT,):
            raise
        return None
    return found[0].runs[0] if found else None


def get(connection: sa.Connection, database_id: str, entry_id: str) -> list[Entry]:
    return _select(connection, database_id, _table(connection).c.id == entry_id, 1)


def oldest(connection: sa.Connection, database_id: str, limit: int) -> list[Entry]:
    return _select(connection, database_id, sa.true(), limit)


def delete(connection: sa.Connection, entries: Sequence[Entry]) -> None:
    table = _table(connection)
    connection.execute(table.delete().where(table.c.id.in_([entry.id for entry in entries])))


def count(connection: sa.Connection, database_id: str, seconds: float) -> tuple[int, int]:
    """How many rows are for this jobs database and that old, and how many are for others."""
    table = _table(connection)
    counting = sa.select(sa.func.count()).select_from(table)
    is_ours = table.c.jobs_database == database_id
    is_old = table.c.created_at < clock.now() - seconds
    late = connection.scalar(counting.where(is_ours, is_old))
    return late or 0, connection.scalar(counting.where(~is_ours)) or 0


def label_of(engine: sa.Engine) -> str:
    return engine.url.set(query={}).render_as_string()


def _select(connection: sa.Connection, database_id: str, condition: Any, limit: int) -> list[Entry]:
    table = _table(connection)
    statement = (
        sa.select(table.c.payload)
        .where(table.c.jobs_database == database_id, table.c.format <= FORMAT, condition)
        .order_by(table.c.id)
        .limit(limit)
    )
    payloads = map(json.loads, connection.scalars(statement).all())
    return [
        Entry(
            _decode(p["runs"]),
            _decode(p["after"]),
            p["notification"] and Notification(*p["notification"]),
        )
        for p in payloads
    ]


def _encode(runs: Sequence[RunRecord]) -> list[dict[str, Any]]:
    defaults = RunRecord._field_defaults
    return [
        {k: value for k, value in run._asdict().items() if value != defaults.get(k, ...)}
        for run in runs
    ]


def _decode(runs: list[dict[str, Any]]) -> list[RunRecord]:
    return [RunRecord(**v3.run_in_outbox(fields)) for fields in runs]


def _digest(name: str | None) -> str | None:
    """It compares the same under every collation."""
    return name and hashlib.sha256(name.encode()).hexdigest()


def _missing(engine: sa.Engine, cause: str) -> SchemaError:
    return SchemaError(
        f"session= needs the table {TABLE} in {label_of(engine)}, and cannot make it: {cause}. "
        "Run `flask jobs upgrade` as a role that may create tables, and let this role select, "
        "insert and delete its rows."
    )


def _table(connection: sa.Connection) -> sa.Table:
    # Named in full, since a request may have changed `search_path` to a tenant's schema.
    dialect = connection.dialect
    return _table_in(dialect.default_schema_name if dialect.name == "postgresql" else None)


@functools.cache
def _table_in(schema: str | None) -> sa.Table:
    return sa.Table(
        TABLE,
        sa.MetaData(),
        sa.Column("id", sa.String(40), primary_key=True),
        sa.Column("jobs_database", sa.String(40), nullable=False),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("run_name", sa.String(64)),
        sa.Column("payload", sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")),
        schema=schema,
    )
