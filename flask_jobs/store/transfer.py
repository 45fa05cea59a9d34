"""Copies a SQLite jobs database into an unused PostgreSQL one: all of it, or nothing."""

import hashlib
from collections.abc import Iterator

from flask_jobs.database import migrations
from flask_jobs.database.database import Database
from flask_jobs.database.transaction import TABLES, Row, Transaction
from flask_jobs.model.errors import JobsError, SchemaError
from flask_jobs.model.limits import in_batches
from flask_jobs.store import key_values, pauses, workers

_MARK = "transferred"
_MOVED_TO = "transferred to"
_BATCH_ROWS = 200
_BATCH_CHARACTERS = 4_000_000
# What merely looking at the target fills in. The source's rows take their place.
_REPLACED = ("schedules", "releases", "workers")
_SIGNS_OF_USE = (
    "SELECT 1 FROM flask_jobs.runs LIMIT 1",
    "SELECT 1 FROM flask_jobs.stats LIMIT 1",
    "SELECT 1 FROM flask_jobs.schedules WHERE last_slot IS NOT NULL OR edits <> '{}' LIMIT 1",
)
_SIGNS_OF_WORK = (
    "SELECT 1 FROM flask_jobs.runs WHERE finished_at IS NULL LIMIT 1",
    "SELECT 1 FROM flask_jobs.schedules WHERE edits <> '{}' LIMIT 1",
)
_STATE = (
    "SELECT count(*), max(id) FROM flask_jobs.runs",
    "SELECT id, claims FROM flask_jobs.runs WHERE finished_at IS NULL ORDER BY id",
    "SELECT name, edits, last_slot FROM flask_jobs.schedules ORDER BY name",
)
_STATE_OF_FORMAT_2 = (
    "SELECT id FROM flask_jobs.notifications ORDER BY id DESC LIMIT 1",
    "SELECT scope, name, key, until FROM flask_jobs.pauses ORDER BY key, scope, name",
)


def transfer(source: Database, target: Database) -> dict[str, int] | None:
    """Returns the rows copied for each table, or None if this very source was copied before."""
    if target.kind != "postgresql":
        raise JobsError(
            f"The app's jobs database is still {target.label}. "
            "Set JOBS_DATABASE_URL to the PostgreSQL database that is to take its place."
        )
    if not source.stored_format():
        raise SchemaError(f"{source.label} is not a jobs database.")
    target.prepare()
    # The source's rows are only read. Its write lock keeps workers and new runs out meanwhile.
    return source.write(_transfer, target)


def is_unused(db: Transaction) -> bool:
    """Whether a transfer could fill this database."""
    return not (key_values.get(db, _MARK) or any(map(db.rows, _SIGNS_OF_USE)))


def moved_to(db: Transaction) -> str | None:
    """The database that this file's runs have been copied to."""
    return key_values.get(db, _MOVED_TO)


def has_work(db: Transaction) -> bool:
    """Whether something would be lost if this database were left behind."""
    return any(map(db.rows, _SIGNS_OF_WORK))


def _transfer(source: Transaction, target: Database) -> dict[str, int] | None:
    _refuse_live_workers(source, "SQLite")
    # What is empty is left out, so that a file which 0.1.0 has transferred keeps its digest.
    state = repr([*map(source.rows, _STATE), *filter(None, map(source.rows, _STATE_OF_FORMAT_2))])
    digest = hashlib.sha256(state.encode()).hexdigest()
    copied = target.write_unguarded(lambda db: _fill(db, source, digest))
    key_values.put(source, _MOVED_TO, target.label)
    return copied


def _fill(target: Transaction, source: Transaction, digest: str) -> dict[str, int] | None:
    target.lock("declarations")
    if (earlier := key_values.get(target, _MARK)) == digest:
        return None
    if earlier:
        raise JobsError(
            "The PostgreSQL database was filled by an earlier transfer, and this file is another "
            "one or has been used since. Copying it could repeat runs, so nothing was copied."
        )
    target.rows("LOCK TABLE flask_jobs.workers, flask_jobs.schedules, flask_jobs.runs")
    _refuse_live_workers(target, "PostgreSQL")
    if not is_unused(target):
        raise JobsError(
            "The PostgreSQL database already has runs or edited schedules. Merging could repeat "
            "slots and runs, so nothing was copied. Transfer into one that the app has not used."
        )
    for table in _REPLACED:
        target.rows(f"DELETE FROM flask_jobs.{table}")
    migrations.set_database_id(target, migrations.database_id(source))
    copied = {table: _copy(source, target, table) for table in TABLES}
    # `_copy` keeps the target's row where both have one. But programs hold the old tokens.
    key_values.put_rows(target, key_values.about_access(source))
    for pause in pauses.everything(source):
        pauses.add(target, pause)
    key_values.put(target, _MARK, digest)
    return copied


def _refuse_live_workers(db: Transaction, kind: str) -> None:
    if live := workers.live(db):
        raise JobsError(
            f"The {kind} database has a live worker, {live[0].id}, so nothing was copied. Stop "
            f"the app and its workers. One that was killed counts for {live[0].lease:.0f} s more."
        )


def _copy(source: Transaction, target: Transaction, table: str) -> int:
    # This listing leaves out generated columns.
    columns = tuple(source.column(f"SELECT name FROM pragma_table_info('flask_jobs_{table}')"))
    rows = _rows(source, table, columns)
    return sum(
        target.insert(table, columns, batch, or_ignore=table in ("marks", "pauses"))
        for batch in in_batches(rows, _size_of, count=_BATCH_ROWS, size=_BATCH_CHARACTERS)
    )


def _rows(source: Transaction, table: str, columns: tuple[str, ...]) -> Iterator[Row]:
    statement = f"""SELECT rowid, {", ".join(columns)} FROM flask_jobs.{table}
        WHERE rowid > :after ORDER BY rowid LIMIT {_BATCH_ROWS}"""
    after = 0
    while page := source.rows(statement, after=after):
        after = page[-1][0]
        yield from (row[1:] for row in page)


def _size_of(row: Row) -> int:
    return sum(len(value) for value in row if isinstance(value, str))
