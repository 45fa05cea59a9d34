"""Makes and upgrades the tables.

A migration only adds, so that the previous release keeps working beside it during a deploy. It has
a quick part, which is one transaction and comes before the new release uses the database, and a
slow part, its indexes, which take longer the more runs there are. A worker builds those in the
background, so the new code must work, if more slowly, until they exist.
"""

import uuid

from flask_jobs.model.errors import SchemaError
from flask_jobs.store import key_values
from flask_jobs.store.migrations import v1, v2
from flask_jobs.store.migrations.steps import Index, Migration
from flask_jobs.store.transaction import Transaction

__all__ = ["MIGRATIONS", "Index", "Migration"]

MIGRATIONS = [Migration(v1.STATEMENTS, usable_from=1), v2.MIGRATION]


def stored_version(db: Transaction, label: str) -> int:
    """The format version of the tables: 0 if there are none. One too new to use is an error."""
    if not db.has_table("version"):
        return 0
    [(version, usable_from)] = db.rows("SELECT version, usable_from FROM flask_jobs.version")
    if usable_from > len(MIGRATIONS):
        raise SchemaError(
            f"The jobs database {label} was written by a newer Flask-Jobs: it has format "
            f"{version}, and this release knows {len(MIGRATIONS)}. It is left untouched. "
            "Upgrade Flask-Jobs."
        )
    return int(version)


def is_due(db: Transaction, label: str, allowed: bool) -> bool:
    version = stored_version(db, label)
    if version < len(MIGRATIONS) and not allowed:
        problem = "has tables of an older release" if version else "has no tables yet"
        raise SchemaError(
            f"The jobs database {label} {problem}, and JOBS_AUTO_MIGRATE is off. "
            "Run `flask jobs upgrade`."
        )
    return version < len(MIGRATIONS)


def apply(db: Transaction, label: str) -> None:
    """Do the quick part of each migration that is due."""
    db.lock("migration")
    done = stored_version(db, label)
    if not done:
        db.create_schema()
        db.rows(
            "CREATE TABLE flask_jobs.version (version integer PRIMARY KEY, usable_from integer)"
        )
        db.insert("version", ("version",), [(0,)])
    db.limit_lock_waits()
    for version, migration in enumerate(MIGRATIONS[done:], start=done + 1):
        for statement in migration.statements:
            db.rows(statement)
        if not done:  # New tables are empty, so nothing is slow.
            for index in migration.indexes:
                db.rows(index.statement())
        elif migration.indexes:
            key_values.put(db, _unfinished_key(version), "")
        statement = "UPDATE flask_jobs.version SET version = :version, usable_from = :usable_from"
        db.rows(statement, version=version, usable_from=migration.usable_from)
    if not database_id(db):
        set_database_id(db, uuid.uuid4().hex)


def database_id(db: Transaction) -> str:
    """Random, and kept by a backup or a transfer. An outbox's rows name their database by it."""
    return str(db.value("SELECT database_id FROM flask_jobs.version"))


def set_database_id(db: Transaction, value: str) -> None:
    db.rows("UPDATE flask_jobs.version SET database_id = :value", value=value)


def unfinished(db: Transaction) -> dict[int, Migration]:
    """The migrations whose slow part is still to be done, by version."""
    return {
        version: migration
        for version, migration in enumerate(MIGRATIONS, start=1)
        if key_values.get(db, _unfinished_key(version)) is not None
    }


def mark_finished(db: Transaction, version: int) -> None:
    key_values.remove(db, _unfinished_key(version))


def _unfinished_key(version: int) -> str:
    return f"unfinished migration {version}"
