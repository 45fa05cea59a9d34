"""What an operator does to the jobs database as a whole."""

from contextlib import closing
from pathlib import Path

from flask_jobs.client.client import Client
from flask_jobs.model.errors import NotFound
from flask_jobs.store.sqlite import SQLite
from flask_jobs.store.transfer import transfer


def transfer_from(client: Client, path: Path) -> dict[str, int] | None:
    """Returns the rows copied for each table, or None if this very file was copied before."""
    if not path.is_file():
        raise NotFound(f"There is no file {path}. Name the SQLite jobs database.")
    with closing(SQLite(path, auto_migrate=False)) as source:
        return transfer(source, client.database)
