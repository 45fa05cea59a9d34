"""One process's connections to one SQLite file."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeVar

from flask_jobs.store.sqlite.locks import Busy, locks_for

T = TypeVar("T")

_MOST_IDLE = 4
_QUIET = 0.5
"""Seconds without a write after which the WAL is emptied into the database file."""


class Connections:
    def __init__(self, path: Path, *, durable: bool) -> None:
        self.identity = (os.getpid(), path.stat().st_ino)
        self._pid = os.getpid()
        self._path = path
        self._durable = durable
        self._locks = locks_for(path.resolve(), durable=durable)  # SQLite follows links too.
        self._changing = threading.RLock()
        self._idle: list[sqlite3.Connection] = []
        self._in_use = 0
        self._written_at = 0.0
        self._checkpointer: threading.Thread | None = None
        self._closing = threading.Event()
        _all_connections.add(self)

    def use(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        """`work(connection)` under our lock, or `Busy`. What it leaves uncommitted is undone."""
        while _forking:
            time.sleep(0.001)
        return self._use(work, writes=writes)

    def flush(self) -> None:
        """Make the database whole in its one file, unless a reader or a fault prevents that."""
        for _ in range(20):
            if self._try_checkpoint():
                return
            time.sleep(0.01)

    def close(self) -> None:
        """Close those that are idle. A later call opens new ones."""
        if self._pid != os.getpid():  # A fork that ran no hooks. The locks are its parent's.
            self._close_idle()
            return
        if checkpointer := self._checkpointer:
            self._closing.set()
            if checkpointer is not threading.current_thread():
                checkpointer.join()
            self.flush()
            self._checkpointer = None
            self._closing.clear()
        with self._changing:
            if not self._in_use:
                self._locks.before_closing()
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _use(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        with self._changing:
            connection, is_reusable = (self._idle.pop(), True) if self._idle else self._connect()
            self._in_use += 1
        try:
            self._locks.acquire(writes=writes)
            try:
                return work(connection)
            except BaseException as error:
                is_reusable &= not isinstance(error, sqlite3.Error) or is_conflict(error)
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise
            finally:
                if writes and work != self._checkpoint:
                    self._note_write()
                self._locks.release(writes=writes)
        finally:
            with self._changing:
                self._in_use -= 1
                if is_reusable and len(self._idle) < _MOST_IDLE:
                    self._idle.append(connection)
                else:
                    connection.close()

    def _connect(self) -> tuple[sqlite3.Connection, bool]:
        """A connection, and whether its file is in WAL mode, without which it cannot be kept."""
        self._raise_if_replaced()  # Or the new file's WAL would be set aside as another file's.
        self._locks.before_connecting()
        connection, is_wal = None, False
        try:
            connection = sqlite3.connect(
                f"{uri_of(self._path)}?mode=rw",
                uri=True,
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
            )
            self._raise_if_replaced()  # Or the new file would be read with the old one's WAL.
            # A commit writes a whole page of each index. This takes effect only in a new file.
            connection.execute("PRAGMA page_size = 1024")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync is not durable.
            connection.execute("PRAGMA journal_size_limit = 16777216")
            is_wal = connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
            self._raise_if_replaced()  # Or the old file would be written through the new one's WAL.
            if is_wal:
                self._locks.after_connecting()
        except BaseException:
            is_wal = False
            if connection:
                connection.close()
            raise
        finally:
            if not (is_wal or self._idle or self._in_use):
                self._locks.before_closing()
        return connection, is_wal

    def _raise_if_replaced(self) -> None:
        if self._is_replaced():
            raise Busy

    def _is_replaced(self) -> bool:
        return identify(str(self._path)) != self.identity

    def _note_write(self) -> None:
        self._written_at = time.monotonic()
        if self._durable and self._checkpointer is None:
            thread = threading.Thread(
                target=self._wait_for_quiet, name="flask-jobs-checkpoint", daemon=True
            )
            with suppress(RuntimeError):  # Out of threads, or exiting. The next write tries again.
                thread.start()
                self._checkpointer = thread

    def _wait_for_quiet(self) -> None:
        while not self._closing.wait(_QUIET):
            if time.monotonic() - self._written_at >= _QUIET and self._try_checkpoint():
                return

    def _try_checkpoint(self) -> bool:
        """False if it is worth trying again."""
        if self._is_replaced():
            return True
        try:
            return self._use(self._checkpoint, writes=True)
        except (Busy, sqlite3.Error, OSError) as error:
            if is_conflict(error):
                return False
            self._checkpointer = None  # The next transaction meets the same fault, and reports it.
            return True

    def _checkpoint(self, connection: sqlite3.Connection) -> bool:
        [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_blocked and self._checkpointer is threading.current_thread():
            self._checkpointer = None  # Under the write lock, so that no write goes unnoticed.
        return not is_blocked


def identify(path: str) -> tuple[int, int] | None:
    """Changes when the file is replaced or deleted, and in a fork."""
    try:
        return os.getpid(), os.stat(path).st_ino  # noqa: PTH116  Half the time of `Path.stat`.
    except FileNotFoundError:
        return None


def uri_of(path: PurePath) -> str:
    """SQLite allows no host in a URI, so the server of a UNC path has to be part of the path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def is_conflict(error: BaseException) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, Busy) or name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))


# SQLite keeps the state of its file locks in process memory. A child that inherits an open
# connection believes that it holds locks which it does not, so none may be open at a fork.
_all_connections: weakref.WeakSet[Connections] = weakref.WeakSet()
_forking: list[None] = []


def _before_fork() -> None:
    _forking.append(None)
    deadline = time.monotonic() + 2
    for connections in list(_all_connections):
        while connections._in_use and time.monotonic() < deadline:
            time.sleep(0.001)
        connections.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_forking.pop, after_in_child=_forking.clear
    )
