"""Fresh databases of both kinds, empty or copied, and the harness's own look into them."""

import os
import shutil
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import psycopg

SQLITE = "SQLite"
POSTGRESQL = "PostgreSQL"


class SQLiteFile:
    def __init__(self, path, template=None):
        self.path = path
        self.url = f"sqlite:///{path}"
        if template:
            shutil.copyfile(template.path, path)
            with path.open("rb") as copy:
                os.fsync(copy.fileno())  # Or the first commit would pay for the whole copy.

    def connect(self):
        return closing(sqlite3.connect(self.path, isolation_level=None, timeout=30))

    def translate(self, statement):
        return statement.replace("flask_jobs.", "flask_jobs_")

    def settle(self):
        """Get ready to be copied."""
        with self.connect() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def drop(self):
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()


class PostgreSQLDatabase:
    def __init__(self, server, name, template=None):
        self._server = server
        self.url = server.url(name)
        # Copying files ends with a checkpoint, so no sample inherits another's unwritten pages.
        source = urlsplit(template.url).path[1:] if template else "template0"
        server.execute(f"CREATE DATABASE {name} TEMPLATE {source} STRATEGY FILE_COPY")

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def translate(self, statement):
        return statement

    def settle(self):
        """Get ready to be copied, as autovacuum would have left a database that grew slowly."""
        with self.connect() as connection:
            connection.execute("VACUUM ANALYZE")

    def drop(self):
        self._server.drop_database(self.url)


def value(database, statement):
    with database.connect() as connection:
        return connection.execute(database.translate(statement)).fetchone()[0]
