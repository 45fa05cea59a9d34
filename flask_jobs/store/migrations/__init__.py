"""Makes and upgrades the tables.

To change them, add a module and list it in `MIGRATIONS`. A migration only adds, so that the
previous release keeps working beside it during a deploy.
"""

from typing import NamedTuple

from flask_jobs.model.errors import SchemaError
from flask_jobs.store.migrations import v1, v2
from flask_jobs.store.transaction import Transaction


class Migration(NamedTuple):
    statements: list[str]
    usable_from: int
    """The oldest format version whose code still works once this has been applied."""


MIGRATIONS = [Migration(v1.STATEMENTS, usable_from=1), Migration(v2.STATEMENTS, usable_from=1)]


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
    db.lock("migration")
    done = stored_version(db, label)
    if not done:
        db.create_namespace()
        db.rows(
            "CREATE TABLE flask_jobs.version (version integer PRIMARY KEY, usable_from integer)"
        )
    for version, migration in enumerate(MIGRATIONS[done:], start=done + 1):
        for statement in migration.statements:
            db.rows(statement)
        db.rows("DELETE FROM flask_jobs.version")
        db.insert("version", ("version", "usable_from"), [(version, migration.usable_from)])
