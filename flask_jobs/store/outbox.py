"""The outbox: a table in the app's own database, for runs that are enqueued with its session."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from flask_jobs import clock
from flask_jobs.database.migrations import FORMAT, v3
from flask_jobs.model.limits import in_batches
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import Notification
from flask_jobs.store.app_tables import LONG_TEXT, AppTable

TABLE = AppTable(
    "flask_jobs_outbox",
    sa.Column("id", sa.String(40), primary_key=True),
    sa.Column("jobs_database", sa.String(40), nullable=False),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("run_name", sa.String(64)),
    sa.Column("payload", LONG_TEXT),
)

_RUNS_IN_A_ROW = 500
_CHARACTERS_IN_A_ROW = 1_000_000  # MariaDB refuses a statement of over 16 MiB.
_TABLE_IS_NEWER_THAN_SNAPSHOT = 1412  # MariaDB's and MySQL's number for that error.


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
    connection.execute(TABLE.on(connection).insert(), row)


def holder_of(connection: sa.Connection, database_id: str, name: str) -> RunRecord | None:
    """A run of this name that is waiting in the outbox."""
    table = TABLE.on(connection)
    try:
        found = _select(connection, database_id, table.c.run_name == _digest(name), 1)
    except sa.exc.DBAPIError as error:
        if error.orig is None or error.orig.args[:1] != (_TABLE_IS_NEWER_THAN_SNAPSHOT,):
            raise
        return None
    return found[0].runs[0] if found else None


def get(connection: sa.Connection, database_id: str, entry_id: str) -> list[Entry]:
    return _select(connection, database_id, TABLE.on(connection).c.id == entry_id, 1)


def oldest(connection: sa.Connection, database_id: str, limit: int) -> list[Entry]:
    return _select(connection, database_id, sa.true(), limit)


def delete(connection: sa.Connection, entries: Sequence[Entry]) -> None:
    table = TABLE.on(connection)
    connection.execute(table.delete().where(table.c.id.in_([entry.id for entry in entries])))


def count(connection: sa.Connection, database_id: str, seconds: float) -> tuple[int, int]:
    """How many rows are for this jobs database and that old, and how many are for others."""
    table = TABLE.on(connection)
    counting = sa.select(sa.func.count()).select_from(table)
    is_ours = table.c.jobs_database == database_id
    is_old = table.c.created_at < clock.now() - seconds
    late = connection.scalar(counting.where(is_ours, is_old))
    return late or 0, connection.scalar(counting.where(~is_ours)) or 0


def _select(connection: sa.Connection, database_id: str, condition: Any, limit: int) -> list[Entry]:
    table = TABLE.on(connection)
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
