"""A jobs database in a SQLite file."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flask_jobs.database import migrations
from flask_jobs.database.database import Database
from flask_jobs.database.sqlite import permissions
from flask_jobs.database.sqlite.connections import ERRORS, Connections, identify, is_conflict
from flask_jobs.database.sqlite.statements import SQLiteTransaction
from flask_jobs.database.transaction import TABLES, Transaction
from flask_jobs.log import logger
from flask_jobs.model.errors import DatabaseError, DataRejected

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection


T = TypeVar("T")

_OLDEST_VERSION = (3, 35)  # The first with RETURNING.
_LITESTREAM_TABLES = {"_litestream_lock", "_litestream_seq"}
"""Litestream adds them to each file that it replicates. They hold nobody's data."""
_LEAST_TO_GIVE_BACK = 4 * 2**20
_MOST_TO_REWRITE = 128 * 2**20
"""Bytes. Giving space back rewrites what is in use, and writers wait for that."""


class SQLite(Database):
    kind = "sqlite"
    driver_errors = ERRORS

    def __init__(
        self,
        path: Path,
        *,
        namespace: str | None = None,
        auto_migrate: bool = True,
        durable: bool = True,
    ) -> None:
        super().__init__(namespace=namespace, auto_migrate=auto_migrate)
        self.path = path
        self.label = str(path)
        self.on_created: Callable[[], None] = lambda: None
        """Called in the one process that makes the file."""
        self._durable = durable
        self._connections: Connections | None = None
        self._opening: dict[int, threading.Lock] = {}  # By process: a fork may inherit one held.

    def is_at(self, url: "URL") -> bool:
        return url.get_backend_name() == "sqlite" and (
            Path(url.database or "").resolve() == self.path.resolve()
        )

    def flush(self) -> None:
        if self._connections and self._durable:
            self._connections.flush()

    def close(self) -> None:
        if self._connections:
            self._connections.close()

    def give_space_back(self) -> None:
        used, free = self.read(_bytes_used_and_free)
        is_worth_it = free > max(used, _LEAST_TO_GIVE_BACK) and used < _MOST_TO_REWRITE
        if is_worth_it and not self.read(self.has_other_tables):
            self.execute_alone("VACUUM", writes=True)
            self._open().flush()  # Only then does the file shrink, and it may never be quiet.

    def find_damage(self) -> str | None:
        first = self.peek(lambda db: db.value("PRAGMA integrity_check(1)"))
        return None if first == "ok" else str(first).splitlines()[-1]

    def has_other_tables(self, db: Transaction) -> bool:
        """Whether the file is shared, with the app or with another namespace."""
        names = db.column("SELECT name FROM sqlite_master WHERE type = 'table'")
        ours = {f"{self.schema}_{table}" for table in (*TABLES, "version")}
        return any(not name.startswith("sqlite_") for name in {*names} - ours - _LITESTREAM_TABLES)

    def execute_alone(self, statement: str, *parameters: Any, writes: bool) -> None:
        """Run a statement that cannot be inside a transaction."""

        def execute(connection: sqlite3.Connection) -> None:
            connection.execute(statement, parameters).fetchall()

        self._retry(lambda: self._open().use(execute, writes=writes))

    def _check_location(self) -> None:
        try:
            self._open()
        except OSError as error:
            raise self._explain(error) from error

    def _open(self) -> Connections:
        # A connection to a deleted file would go on acknowledging runs that nobody can read.
        if (known := self._connections) and known.identity == identify(self.label):
            return known
        with self._opening.setdefault(os.getpid(), threading.Lock()):
            return self._open_again()

    def _open_again(self) -> Connections:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise DatabaseError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Flask-Jobs needs 3.35."
            )
        known = self._connections
        if not self.path.exists():
            if known:
                logger.error(
                    "The jobs database %s was deleted. An empty one takes its place.", self.path
                )
                self._connections = None
                known.close()
            self._create()
        elif known and known.identity == identify(self.label):
            return known  # Another thread was first.
        elif known:
            known.close()
        self._forget()
        self._connections = connections = Connections(self.path, durable=self._durable)
        weakref.finalize(self, connections.close)
        return connections

    def _create(self) -> None:
        if permissions.make_file(self.path.resolve(), 0o600):
            self.on_created()

    def _after_accepting(self) -> None:
        self.execute_alone("PRAGMA journal_mode = WAL", writes=False)

    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        def transact(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            result = work(self._transaction(connection), *args, **kwargs)
            connection.commit()
            return result

        return (self._connections or self._open()).use(transact, writes=writes)

    def _execute(self, work: Callable[[Transaction], T]) -> T:
        connections = self._connections or self._open()
        return connections.use(lambda connection: work(self._transaction(connection)), writes=True)

    def _transaction(self, connection: sqlite3.Connection) -> Transaction:
        return SQLiteTransaction(connection, self.schema, (self.clock or time.time)())

    def _borrow(self, connection: "Connection") -> Transaction:
        driver: Any = connection.connection.driver_connection
        if not driver.in_transaction:
            driver.execute("BEGIN IMMEDIATE")
        db = self._transaction(driver)
        if db.value("PRAGMA journal_mode") == "wal":
            self._retry(lambda: self._open().raise_if_wal_deleted())
        # The app holds the only write lock, so tables that are missing must be made under it.
        if not self._prepared and migrations.is_due(db, self.label, self.auto_migrate):
            migrations.apply(db, self.label, self.before_upgrade)
        return db

    def _is_conflict(self, error: BaseException) -> bool:
        return is_conflict(error)

    def _explain(self, error: BaseException) -> DatabaseError:
        message = f"Cannot use the jobs database {self.label}: {error}."
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            message += " Put a backup in its place with `flask jobs restore FILE`."
        elif isinstance(error, PermissionError):
            message += " The user that runs the app must be able to write to it and to its folder."
        refused = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
        return (DataRejected if refused else DatabaseError)(message)


def _bytes_used_and_free(db: Transaction) -> tuple[int, int]:
    size, pages, free = (
        db.value(f"PRAGMA {p}") for p in ("page_size", "page_count", "freelist_count")
    )
    return size * (pages - free), size * free
