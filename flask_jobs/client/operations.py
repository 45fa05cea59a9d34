"""What an operator does to the jobs database as a whole."""

from contextlib import closing, suppress
from pathlib import Path

from flask_jobs.client import ownership
from flask_jobs.client.client import Client
from flask_jobs.database import default_file
from flask_jobs.database.location import engines_of
from flask_jobs.database.sqlite import SQLite, backups
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import DatabaseError, JobsError, NotFound
from flask_jobs.store import claims, key_values
from flask_jobs.store.transfer import transfer


def upgrade(client: Client) -> None:
    """Make or migrate the tables, and return once nothing is left to do in the background."""
    client.database.prepare(migrate=True)
    if engines_of(client.app):
        from flask_jobs.client.outbox import moving  # Loads SQLAlchemy.

        moving.create_tables(client)


def adopt(client: Client) -> None:
    if not client.registry.definitions:
        raise JobsError("This app declares no jobs, so it cannot own a jobs database.")
    ownership.adopt(client.app, client.registry, client.database)


def back_up(client: Client, file: Path) -> None:
    backups.back_up(_sqlite(client), _full_path(file))


def restore(client: Client, file: Path) -> Path | None:
    """Returns where the file that was replaced is kept."""
    database, access = _sqlite(client), []
    if database.path.exists():
        with suppress(DatabaseError):  # It may be corrupt.
            access = database.peek(key_values.about_access)

    def bring_up_to_date(db: Transaction) -> None:
        """The backup's claims have ended, and a token that was revoked since stays so."""
        claims.revoke_all(db)
        key_values.put_rows(db, access)

    return backups.restore(database, _full_path(file), bring_up_to_date)


def former_file(client: Client) -> Path:
    """The SQLite file that the app used by default."""
    return default_file.last_used(client.app, default_file.file_name(client.settings.namespace))


def transfer_from(client: Client, path: Path) -> dict[str, int] | None:
    """Returns the rows copied for each table, or None if this very file was copied before."""
    if not path.is_file():
        raise NotFound(f"There is no file {path}. Name the SQLite jobs database.")
    # The app may have been given its namespace only for the database that it is moving to.
    with closing(SQLite(path, namespace=client.settings.namespace)) as source:
        namespace = source.namespace if source.stored_format() else None
    with closing(backups.before_upgrades(SQLite(path, namespace=namespace))) as source:
        return transfer(source, client.database)


def _full_path(file: Path) -> Path:
    try:
        return file.expanduser().absolute()
    except RuntimeError:
        raise JobsError(f"{file.parts[0]} is nobody's home folder. Yours is written ~/.") from None


def _sqlite(client: Client) -> SQLite:
    if isinstance(database := client.database, SQLite):
        return database
    raise JobsError(
        f"The jobs are in PostgreSQL. Back them up with `pg_dump --schema={database.schema}`, or "
        "with the rest of that database, and restore them with pg_restore or psql."
    )
