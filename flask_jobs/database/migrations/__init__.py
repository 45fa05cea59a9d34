"""Makes and upgrades the tables, in one transaction.

Two formats never work side by side. An upgrade waits until no worker of the older release is live,
and afterwards that release's statements fail.
"""

import uuid
from collections.abc import Callable
from functools import partial

from flask_jobs.database import lock_files
from flask_jobs.database.migrations import v1, v2, v3
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import SchemaError


def _execute(statements: list[str], db: Transaction) -> None:
    for statement in statements:
        db.rows(statement)


MIGRATIONS: list[Callable[[Transaction], None]] = [
    partial(_execute, v1.STATEMENTS),
    partial(_execute, v2.STATEMENTS),
    v3.migrate,
]
FORMAT = len(MIGRATIONS)
"""The format that this release reads and writes."""


def stored_version(db: Transaction, label: str) -> int:
    """The format of the tables: 0 if there are none. One too new to use is an error."""
    if not db.has_table("version"):
        return 0
    version: int = db.value("SELECT version FROM flask_jobs.version")
    if version > len(MIGRATIONS):
        raise SchemaError(
            f"The jobs database {label} was written by a newer Flask-Jobs: it has format "
            f"{version}, and this release knows {len(MIGRATIONS)}. It is left untouched. "
            "Upgrade Flask-Jobs."
        )
    return version


def is_due(db: Transaction, label: str, allowed: bool) -> bool:
    """Whether the tables need `apply`. If they do and cannot have it now, that is an error."""
    if (version := stored_version(db, label)) == len(MIGRATIONS):
        return False
    if not allowed:
        problem = "has tables of an older release" if version else "has no tables yet"
        raise SchemaError(
            f"The jobs database {label} {problem}, and JOBS_AUTO_MIGRATE is off. "
            "Run `flask jobs upgrade`."
        )
    if version:
        _refuse_older_workers(db, label)
    return True


def apply(db: Transaction, label: str, back_up: Callable[[int], None]) -> None:
    """`back_up` is given the stored format, before tables that exist are changed."""
    db.lock("migration")
    if (done := stored_version(db, label)) == len(MIGRATIONS):
        return
    if done:
        db.take_tables_for_migration()
        _refuse_older_workers(db, label)  # Again, now that none can register.
        back_up(done)
    else:
        db.create_schema()
        db.rows(
            "CREATE TABLE flask_jobs.version (version integer PRIMARY KEY, usable_from integer)"
        )
        db.insert("version", ("version",), [(0,)])
    for migration in MIGRATIONS[done:]:
        migration(db)
    # Releases before format 3 go by `usable_from` when they refuse a database.
    statement = "UPDATE flask_jobs.version SET version = :version, usable_from = :version"
    db.rows(statement, version=len(MIGRATIONS))
    if not database_id(db):
        set_database_id(db, uuid.uuid4().hex)


def database_id(db: Transaction) -> str:
    """Random, and kept by a backup or a transfer. An outbox's rows name their database by it."""
    return str(db.value("SELECT database_id FROM flask_jobs.version"))


def set_database_id(db: Transaction, value: str) -> None:
    db.rows("UPDATE flask_jobs.version SET database_id = :value", value=value)


def _refuse_older_workers(db: Transaction, label: str) -> None:
    statement = "SELECT id, lease FROM flask_jobs.workers WHERE abs(:now - seen_at) < lease"
    ended = lock_files.ended_workers()
    for worker, lease in db.rows(statement, now=db.now):
        if lock_files.digest_of(worker) not in ended:
            raise SchemaError(
                f"The jobs database {label} needs an upgrade, which waits for {worker}, a worker "
                "of an older Flask-Jobs. Stop every process of the older release. One that was "
                f"killed may count as live for {lease:.0f} s."
            )
