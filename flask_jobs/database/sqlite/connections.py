"""One process's connections to one SQLite file.

If the file's WAL is deleted under them, they still hold it open, and with it the latest commits.
Each process then saves those to the database file and closes its connections. Only when all have
done so does any begin a new WAL.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeVar

from flask_jobs.database.sqlite.locks import Busy, WalDeleted, inode_of, locks_for
from flask_jobs.log import logger

T = TypeVar("T")

ERRORS = (sqlite3.Error, Busy, WalDeleted, OSError)

_MOST_IDLE = 4
_QUIET = 0.5
"""Seconds without a write after which the WAL is emptied into the database file."""
_UNUSED = 30.0
"""Seconds without a transaction after which the connections are closed, and their watcher ends."""
_RECOVERY = 5.0
"""Seconds that a transaction waits for every process to let go of a deleted WAL."""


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
        self._used_at = 0.0
        self._written_at: float | None = None
        """None once this process's writes are all in the database file."""
        self._is_shared_with_app = False
        self._has_deleted_wal = False
        self._held_up_since: float | None = None
        self._watcher: Watcher | None = None
        _all_connections.add(self)

    def use(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        """`work(connection)` under our lock, or `Busy`. What it leaves uncommitted is undone."""
        while _forking:
            time.sleep(0.001)
        return self._use(work, writes=writes)

    def raise_if_wal_deleted(self) -> None:
        """For a write on a connection of the app's, which would never let go of the deleted WAL."""
        if self._notice_deleted_wal():
            raise WalDeleted
        # A deletion is noticed only while we have a connection too, so from now on we keep one.
        self._is_shared_with_app = True
        self.use(lambda _: None, writes=False)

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
        if watcher := self._watcher:
            watcher.stop()
            watcher.join()
            if self._written_at is not None or self._locks.is_wal_deleted():
                self.flush()
        with self._changing:
            if self._watcher:
                self._watcher.stop()  # Another thread may have started a new one.
                self._watcher = None
            if not self._in_use:
                self._locks.before_closing()
                self._has_deleted_wal = False
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _use(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        connection, is_reusable = self._take()
        try:
            self._locks.acquire(writes=writes)
            try:
                result = work(connection)
                # After the commit, because the WAL may be deleted at any moment before it.
                if writes and self._notice_deleted_wal():
                    self._save_commit(connection)
                return result
            except BaseException as error:
                is_reusable &= not isinstance(error, sqlite3.Error) or is_conflict(error)
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise
            finally:
                if writes and work != self._checkpoint:
                    self._written_at = time.monotonic()
                self._locks.release(writes=writes)
        finally:
            self._give_back(connection, is_reusable)

    def _take(self) -> tuple[sqlite3.Connection, bool]:
        with self._changing:
            try:
                if self._has_deleted_wal:
                    self._let_go_of_deleted_wal()
                taken = (self._idle.pop(), True) if self._idle else self._connect()
            except WalDeleted:
                self._held_up_since = self._held_up_since or time.monotonic()
                if time.monotonic() - self._held_up_since < _RECOVERY:
                    raise Busy from None
                raise
            self._held_up_since = None
            self._in_use += 1
            return taken

    def _give_back(self, connection: sqlite3.Connection, is_reusable: bool) -> None:
        with self._changing:
            self._in_use -= 1
            self._used_at = time.monotonic()
            # The last connection to a deleted WAL is the only way to what that holds.
            if (is_reusable and len(self._idle) < _MOST_IDLE) or self._has_deleted_wal:
                self._idle.append(connection)
            else:
                connection.close()
            if self._durable and self._watcher is None:
                with suppress(RuntimeError):  # Out of threads, or exiting. Next time, then.
                    (watcher := Watcher(self._look, every=_QUIET)).start()
                    self._watcher = watcher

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
            if not (is_wal or self._idle or self._in_use or self._has_deleted_wal):
                self._locks.before_closing()
        return connection, is_wal

    def _raise_if_replaced(self) -> None:
        """All of a process's connections share one `-shm`, so a new `-wal` would not match it."""
        if self._is_replaced() or self._notice_deleted_wal():
            raise Busy

    def _is_replaced(self) -> bool:
        return identify(str(self._path)) != self.identity

    def _look(self) -> None:
        """What the watcher does. A process that is idle must let go of a deleted WAL too."""
        now, written_at = time.monotonic(), self._written_at
        with suppress(*ERRORS):  # The next transaction meets the same fault, and reports it.
            with self._changing:
                if self._notice_deleted_wal() and not self._is_replaced():
                    self._let_go_of_deleted_wal()
                    return
            if now - self._used_at >= _UNUSED and not (self._in_use or self._is_shared_with_app):
                self.close()
            elif written_at is not None and now - written_at >= _QUIET:
                self._try_checkpoint()

    def _try_checkpoint(self) -> bool:
        """False if it is worth trying again."""
        try:
            if not self._is_replaced():
                return self._use(self._checkpoint, writes=True)
        except ERRORS as error:
            if is_conflict(error):
                return False
        self._written_at = None  # The next transaction meets the same fault, and reports it.
        return True

    def _checkpoint(self, connection: sqlite3.Connection) -> bool:
        """Call this with the write lock, so that no write goes unnoticed."""
        if self._notice_deleted_wal():
            self._locks.set_other_wal_aside()
        [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_blocked:
            self._written_at = None
        return not is_blocked

    def _notice_deleted_wal(self) -> bool:
        """Whether this process has one. A WAL that went with its database file does not count."""
        if not self._has_deleted_wal and self._locks.is_wal_deleted() and not self._is_replaced():
            self._has_deleted_wal = True
            logger.warning(
                "The -wal or -shm file of %s was deleted or replaced while in use. Jobs go on once "
                "every process has saved what it held. Have your deploys leave %s* alone.",
                self._path,
                self._path.name,
            )
        return self._has_deleted_wal

    def _save_commit(self, connection: sqlite3.Connection) -> None:
        """Never raises a conflict, after which the transaction would be repeated."""
        deadline = time.monotonic() + _RECOVERY
        while not self._is_replaced():
            try:
                if self._checkpoint(connection):
                    return
            except ERRORS as error:
                if not is_conflict(error):
                    raise
            if time.monotonic() > deadline:
                raise WalDeleted
            time.sleep(0.01)

    def _let_go_of_deleted_wal(self) -> None:
        """Save what it holds, and close it. Raises until every other process has closed it too."""
        if self._in_use:
            raise WalDeleted
        if self._idle:
            self._locks.acquire(writes=True)
            try:
                if not self._checkpoint(self._idle[-1]):
                    raise WalDeleted
            finally:
                self._locks.release(writes=True)
            # While our locks are held, or SQLite would delete whichever files now have the names.
            self._close_idle()
        self._locks.leave_deleted_wal()
        self._has_deleted_wal = False


def identify(path: str) -> tuple[int, int | None]:
    """Changes when the file is replaced or deleted, and in a fork."""
    return os.getpid(), inode_of(path)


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


# The thread that looks after a process's SQLite connections between transactions.

_LONGEST_JOIN = 2.0
"""Seconds. A garbage collection can close connections while it holds a lock of `threading`."""


class Watcher:
    """Calls `look` every so many seconds, from `start` until it is stopped."""

    def __init__(self, look: Callable[[], None], *, every: float) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(look, every), name="flask-jobs-sqlite", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def join(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(_LONGEST_JOIN)

    def _run(self, look: Callable[[], None], every: float) -> None:
        while not self._stopped.wait(every):
            look()
