"""SQLite: one file in WAL mode, whose single write lock makes row locks needless."""

import json
import logging
import os
import re
import sqlite3
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flask_jobs.model.errors import DatabaseError, DataRejected
from flask_jobs.store import migrations
from flask_jobs.store.database import Database
from flask_jobs.store.transaction import Row, Transaction

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

logger = logging.getLogger("flask_jobs")

T = TypeVar("T")

_OLDEST_VERSION = (3, 35)  # The first with RETURNING.
_IDLE_CONNECTIONS = 4
_ROWS_AT_A_TIME = 50  # Each statement opens every index of its table anew.
_LIST = re.compile(r"= ANY\(:(\w+)\)")
_ONLY_FOR_POSTGRESQL = re.compile(r'FOR (KEY SHARE|(NO KEY )?UPDATE)( SKIP LOCKED)?| COLLATE "C"')


@lru_cache(maxsize=512)
def _translate(statement: str) -> tuple[str, tuple[str, ...]]:
    """The statement in SQLite's dialect, and which of its parameters are lists."""
    lists = tuple(set(_LIST.findall(statement)))
    statement = _LIST.sub(r"IN (SELECT value FROM json_each(:\1))", statement)
    statement = _ONLY_FOR_POSTGRESQL.sub("", statement)
    return statement.replace("flask_jobs.", "flask_jobs_"), lists


@lru_cache(maxsize=512)
def _insertion(table: str, columns: tuple[str, ...], count: int, or_ignore: bool) -> str:
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    return (
        f"INSERT INTO flask_jobs_{table} ({', '.join(columns)}) "
        f"VALUES {values}{' ON CONFLICT DO NOTHING' * or_ignore}"
    )


@lru_cache(maxsize=64)
def _update(table: str, columns: tuple[str, ...]) -> str:
    changes = ", ".join(f"{column} = ?{n}" for n, column in enumerate(columns[1:], start=2))
    return f"UPDATE flask_jobs_{table} SET {changes} WHERE {columns[0]} = ?1"


class _Transaction(Transaction):
    __slots__ = ()
    _cursor: sqlite3.Connection

    def rows(self, statement: str, /, **parameters: Any) -> list[Row]:
        statement, lists = _translate(statement)
        for name in lists:
            parameters[name] = json.dumps(parameters[name])
        return self._cursor.execute(statement, parameters).fetchall()

    def insert(
        self, table: str, columns: tuple[str, ...], rows: Sequence[Row], *, or_ignore: bool = False
    ) -> int:
        inserted = start = 0
        while left := len(rows) - start:
            count = _ROWS_AT_A_TIME if left >= _ROWS_AT_A_TIME else 1
            values = [*chain(*rows[start : start + count])]
            statement = _insertion(table, columns, count, or_ignore)
            inserted += self._cursor.execute(statement, values).rowcount
            start += count
        return inserted

    def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        self._cursor.executemany(_update(table, columns), rows)

    def lock(self, name: str, *, wait: bool = True) -> bool:
        return True

    def wake_workers(self) -> None:
        """Other processes find out by polling, which on a local file costs next to nothing."""

    def limit_lock_waits(self) -> None:
        """A transaction that has begun to write waits for nothing more."""

    def has_table(self, table: str) -> bool:
        statement = "SELECT 1 FROM sqlite_master WHERE name = :name"
        return bool(self.rows(statement, name=f"flask_jobs_{table}"))

    def create_namespace(self) -> None:
        """There are no schemas here: the tables' names have a prefix instead."""


class SQLite(Database):
    kind = "sqlite"
    driver_errors = (sqlite3.Error,)

    def __init__(self, path: Path, *, auto_migrate: bool = True, durable: bool = True) -> None:
        super().__init__(auto_migrate=auto_migrate)
        self._synchronous = "FULL" if durable else "OFF"
        self.path = path
        self.label = str(path)
        self._identity: tuple[int, int] | None = None
        self._idle: list[sqlite3.Connection] = []
        self._busy: set[sqlite3.Connection] = set()
        _databases.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def prepare(self, *, migrate: bool = False) -> None:
        self._check_location()
        super().prepare(migrate=migrate)
        # Only now, so that a file that was refused is left as it was.
        self._retry(False, _use_wal, (), {})

    def is_at(self, url: "URL") -> bool:
        return url.get_backend_name() == "sqlite" and (
            Path(url.database or "").resolve() == self.path.resolve()
        )

    def close(self) -> None:
        _close_all(self._idle)

    def _build_index(self, index: migrations.Index) -> bool:
        self.write(lambda db: db.rows(index.statement()))
        return True

    def _check_location(self) -> None:
        # A connection to a deleted file would go on acknowledging runs that nobody can read.
        try:
            identity = (os.getpid(), self._inode())
        except OSError as error:
            raise self._explain(error) from error
        if identity != self._identity:
            self._busy.clear()
            self.close()
            self._identity, self._prepared = identity, False

    def _inode(self) -> int:
        try:
            return os.stat(self.label).st_ino  # noqa: PTH116  Half the time of `Path.stat`.
        except FileNotFoundError:
            if self._identity:
                logger.error(
                    "The jobs database %s was deleted. An empty one takes its place.", self.path
                )
            self._identity = None  # The new file may be given the old one's number.
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            return self.path.stat().st_ino

    def _connect(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise DatabaseError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Flask-Jobs needs 3.35."
            )
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            # A commit writes a whole page of each index. This takes effect only in a new file.
            connection.execute("PRAGMA page_size = 1024")
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync is not durable.
            connection.execute("PRAGMA journal_size_limit = 16777216")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        while _forking:
            time.sleep(0.001)
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        self._busy.add(connection)
        reusable = True
        try:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            result = work(_Transaction(connection, (self.clock or time.time)()), *args, **kwargs)
            connection.commit()
        except BaseException as error:
            reusable = not isinstance(error, sqlite3.Error) or self._is_conflict(error)
            if reusable:
                connection.rollback()
            raise
        finally:
            if reusable and connection in self._busy and len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()
            self._busy.discard(connection)
        return result

    def _borrow(self, connection: "Connection") -> Transaction:
        driver: Any = connection.connection.driver_connection
        if not driver.in_transaction:
            driver.execute("BEGIN IMMEDIATE")
        db = _Transaction(driver, (self.clock or time.time)())
        # The app holds the only write lock, so tables that are missing must be made under it.
        if not self._prepared and migrations.is_due(db, self.label, self._auto_migrate):
            migrations.apply(db, self.label)
        return db

    def _is_conflict(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))

    def _explain(self, error: BaseException) -> DatabaseError:
        refused = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
        kind = DataRejected if refused else DatabaseError
        return kind(f"Cannot use the jobs database {self.label}: {error}.")


def _use_wal(db: Transaction) -> None:
    db.rows("COMMIT")  # The journal mode cannot change inside a transaction.
    db.rows("PRAGMA journal_mode = WAL")


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


# SQLite keeps the state of its file locks in process memory. A child that inherits an open
# connection believes that it holds locks which it does not, so none may be open at a fork.
_databases: weakref.WeakSet[SQLite] = weakref.WeakSet()
_forking: list[None] = []


def _before_fork() -> None:
    _forking.append(None)
    deadline = time.monotonic() + 2
    for database in list(_databases):
        while database._busy and time.monotonic() < deadline:
            time.sleep(0.001)
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_forking.pop, after_in_child=_forking.clear
    )
