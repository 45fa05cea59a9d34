"""What an operator does to the jobs database as a whole."""

from contextlib import closing
from pathlib import Path

from flask_jobs.client.client import Client
from flask_jobs.model.errors import NotFound
from flask_jobs.store.sqlite import SQLite
from flask_jobs.store.transfer import transfer


def upgrade(client: Client) -> None:
    """Make or migrate the tables, and return once nothing is left to do in the background."""
    client.database.prepare(migrate=True)
    client.database.finish_migrations()


def transfer_from(client: Client, path: Path) -> dict[str, int] | None:
    """Returns the rows copied for each table, or None if this very file was copied before."""
    if not path.is_file():
        raise NotFound(f"There is no file {path}. Name the SQLite jobs database.")
    with closing(SQLite(path)) as source:
        return transfer(source, client.database)
