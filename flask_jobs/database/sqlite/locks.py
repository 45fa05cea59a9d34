"""The files of a SQLite database, and our own locks on them.

SQLite uses POSIX locks. A process loses all of those that it has on a file as soon as it closes any
descriptor of that file, as a job does that copies or zips the instance folder. Other processes then
delete the WAL that it is writing to, or write beside it. So we hold locks of our own, of the kind
that belongs to one descriptor, on bytes that SQLite respects in every program.

A lock on the database file also says which WAL each process is using. If that WAL is deleted, the
lock keeps others from beginning a second one: two WALs would overwrite each other's pages.

The offsets are those of https://www.sqlite.org/walformat.html. Only Linux has this kind of lock.
"""

import os
import struct
import sys
import threading
import time
import weakref
import zlib
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from flask_jobs.log import logger

# The `-wal` and `-shm` files beside a database: its latest commits, and an index of them.

_MOMENT = 0.05
"""Seconds. Changes to a folder that are further apart than this get different timestamps."""


class WalDeleted(Exception):
    """Someone is using a WAL that is no longer beside the database, so no new one may be begun."""

    def __str__(self) -> str:
        return (
            "its -wal or -shm file was deleted while in use, and a process still has the old one "
            "open. Stop every program that uses this database, and then start them again"
        )


class Inodes(NamedTuple):
    """None for a file that is missing."""

    wal: int | None
    shm: int | None


class _Look(NamedTuple):
    at: float
    folder_changed_at: float
    inodes: Inodes


class WalFiles:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = str(database.parent)
        self.wal, self.shm = f"{database}-wal", f"{database}-shm"
        self._last_look = _Look(0, 0, Inodes(None, None))

    def inodes(self) -> Inodes:
        """This follows every commit, so an answer is reused for a moment if the folder is the same.

        After a `stat` of the WAL, Linux gives the next write a new timestamp, which slows its sync.
        """
        try:
            changed_at = os.stat(self._folder).st_ctime  # noqa: PTH116
        except FileNotFoundError:
            return Inodes(None, None)
        last, now = self._last_look, time.time()
        if changed_at == last.folder_changed_at and 0 <= now - last.at < _MOMENT:
            return last.inodes
        inodes = Inodes(inode_of(self.wal), inode_of(self.shm))
        if now - changed_at > _MOMENT:  # Or the next change might not show in the timestamp.
            self._last_look = _Look(now, changed_at, inodes)
        return inodes

    def set_aside(self) -> None:
        """Keep SQLite from applying a WAL that belongs to another file, or to another time."""
        wal = Path(self.wal)
        if wal.exists() and wal.stat().st_size:
            kept = wal.replace(f"{wal}.{time.strftime('%Y%m%d-%H%M%S')}")
            logger.warning(
                "The WAL beside %s is not its own, so it is not applied. It is kept as %s.",
                self._database,
                kept,
            )
        wal.unlink(missing_ok=True)
        Path(self.shm).unlink(missing_ok=True)


def inode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116  Half the time of `Path.stat`.
    except FileNotFoundError:
        return None


# Locks on a database's files that stay in place when the app reads those files.

if sys.platform == "linux":
    import fcntl


class Busy(Exception):
    """Another thread or process has the lock, so try again soon."""


class _Range(NamedTuple):
    start: int
    length: int = 1


# In the database file:
_IN_USE = _Range(0x40000002, 510)
"""While it is held, no program that closes the database deletes the WAL."""
_WRITING = _Range(0x40000200)
"""Ours alone, just past SQLite's. Writes and checkpoints take turns under it, which also rules out
the "WAL-reset bug" of SQLite before 3.51.3: that needs one of each at the same moment."""
_ANY_WAL = _Range(0x40001000, 2**32 + 2)
"""Ours alone. A process holds the one byte that stands for its WAL: see `_byte_for`."""
# In the -shm file:
_INDEX_IN_USE = _Range(128)
"""While it is held, no program that opens the database clears the WAL's index."""
_READING = _Range(123)
"""While it is held, no checkpoint changes the database file, so a reader's snapshot stays whole."""
_OWNER_NOTE = _Range(120, 8)
"""SQLite only locks these bytes. We note in them which database file the WAL belongs to."""

_FLOCK = struct.Struct("hhqqi4x")
_FS_IOC_GETVERSION = 0x80087601
_JOURNAL_MODE = _Range(18)
_WAL_MODE = b"\x02"
_NOT_WAL = (b"", b"\x01")


class Locks:
    """For a system without such locks, and a throwaway database: only threads take turns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writer = threading.Lock()

    def before_connecting(self) -> None:
        """Keep others from deleting the WAL, and set aside one that belongs to another file."""

    def after_connecting(self) -> None:
        """Keep others from clearing the index of the WAL, which SQLite has now opened."""

    def before_closing(self) -> None:
        """Let the last connection, in whichever process, delete the WAL."""

    def is_wal_deleted(self) -> bool:
        """Whether the `-wal` or `-shm` that this process opened has been deleted or replaced."""
        return False

    def set_other_wal_aside(self) -> None:
        """Call this with the write lock, before saving what a deleted WAL holds."""

    def leave_deleted_wal(self) -> None:
        """Call this with no connection open. Raises `WalDeleted` while anyone else has one."""

    def acquire(self, *, writes: bool) -> None:
        """Take the lock for one transaction, or raise `Busy`."""
        if writes and not self._writer.acquire(blocking=False):
            raise Busy

    def release(self, *, writes: bool) -> None:
        if writes:
            self._writer.release()


class FileLocks(Locks):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._wal_files = WalFiles(path)
        self._shm_path = Path(self._wal_files.shm)
        try:
            self._files = _left_open[_inode(path.stat())].pop()
        except IndexError:
            self._files = {"database": os.open(path, os.O_RDWR)}
        self._found = Inodes(None, None)
        """What lay beside the database just before SQLite opened it."""
        self._opened: Inodes | None = None
        """What this process's connections are using."""
        self._readers = 0
        self._counting = threading.Lock()
        _all_locks.add(self)
        weakref.finalize(self, _close_unless_in_use, self._files, self._shm_path).atexit = False

    def before_connecting(self) -> None:
        if self._opened:
            return
        self._refuse_second_wal(self._wal_files.inodes())
        if self._is_wal_foreign():
            self.acquire(writes=True)
            try:
                self._raise_if_replaced()
                if self._is_wal_foreign():
                    self._wal_files.set_aside()
            finally:
                self.release(writes=True)
        _lock(self._files["database"], _IN_USE, fcntl.F_RDLCK)
        self._found = self._wal_files.inodes()

    def after_connecting(self) -> None:
        if self._opened:
            return
        now = self._wal_files.inodes()
        has_changed = any(old not in (None, new) for old, new in zip(self._found, now, strict=True))
        if has_changed or None in now:
            raise Busy  # There is no telling which files SQLite has opened.
        # The lock comes before the look, so that of two processes at least one sees the other.
        _lock(self._files["database"], _byte_for(now), fcntl.F_RDLCK)
        self._refuse_second_wal(now)
        shm = self._open_shm()
        _lock(shm, _INDEX_IN_USE, fcntl.F_RDLCK)
        os.pwrite(shm, self._owner_note(shm), _OWNER_NOTE.start)
        self._opened = now

    def before_closing(self) -> None:
        self._disconnect()
        if self._files:
            _lock(self._files["database"], _ANY_WAL, fcntl.F_UNLCK)

    def is_wal_deleted(self) -> bool:
        opened = self._opened
        return opened is not None and opened != self._wal_files.inodes()

    def set_other_wal_aside(self) -> None:
        if self._opened and self._wal_files.inodes().wal not in (None, self._opened.wal):
            self._raise_if_replaced()
            self._wal_files.set_aside()

    def leave_deleted_wal(self) -> None:
        database = self._files["database"]
        _lock(database, _ANY_WAL, fcntl.F_RDLCK)  # All of it, since new files may reuse the inodes.
        self._disconnect()
        if _is_held_by_others(database, _IN_USE):
            raise WalDeleted
        _lock(database, _ANY_WAL, fcntl.F_UNLCK)

    def acquire(self, *, writes: bool) -> None:
        if not writes:
            self._count_readers(+1)
        elif not self._writer.acquire(blocking=False):
            raise Busy
        else:
            try:
                _lock(self._files["database"], _WRITING, fcntl.F_WRLCK)
            except BaseException:
                self._writer.release()
                raise

    def release(self, *, writes: bool) -> None:
        if not self._files:  # A fork has closed them.
            return
        if writes:
            _lock(self._files["database"], _WRITING, fcntl.F_UNLCK)
            self._writer.release()
        else:
            self._count_readers(-1)

    def _disconnect(self) -> None:
        self._opened = None
        for name, lock in (("shm", _INDEX_IN_USE), ("database", _IN_USE)):
            if name in self._files:
                _lock(self._files[name], lock, fcntl.F_UNLCK)

    def _raise_if_replaced(self) -> None:
        """The WAL beside a file that has taken this one's place is not ours to judge."""
        if not os.path.samestat(os.fstat(self._files["database"]), self.path.stat()):
            raise Busy

    def _count_readers(self, change: int) -> None:
        with self._counting:
            readers = self._readers + change
            if self._opened:
                _lock(self._files["shm"], _READING, fcntl.F_RDLCK if readers else fcntl.F_UNLCK)
            self._readers = readers

    def _refuse_second_wal(self, inodes: Inodes) -> None:
        database, ours = self._files["database"], _byte_for(inodes)
        below = _Range(_ANY_WAL.start, ours.start - _ANY_WAL.start)
        above = _Range(ours.start + 1, _ANY_WAL.length - below.length - 1)
        if _is_held_by_others(database, below) or _is_held_by_others(database, above):
            raise WalDeleted
        # Other programs do not say which WAL they use. But each that has the database open has one.
        if None in inodes and self._is_in_wal_mode() and _is_held_by_others(database, _IN_USE):
            raise WalDeleted

    def _is_in_wal_mode(self) -> bool:
        return os.pread(self._files["database"], 1, _JOURNAL_MODE.start) == _WAL_MODE

    def _open_shm(self) -> int:
        """Closing a descriptor would drop SQLite's locks, so it is kept while its file exists."""
        known = self._files.get("shm")
        if known is None or os.fstat(known).st_ino != self._shm_path.stat().st_ino:
            self._files["shm"] = os.open(self._shm_path, os.O_RDWR)
            if known is not None:
                os.close(known)
        return self._files["shm"]

    def _is_wal_foreign(self) -> bool:
        """Whether the WAL was left by a file that this one has replaced. SQLite would replay it."""
        try:
            shm = self._open_shm()
        except FileNotFoundError:
            shm = None
        if shm is None and not Path(self._wal_files.wal).exists():
            return False
        if os.pread(self._files["database"], 1, _JOURNAL_MODE.start) in _NOT_WAL:
            return True
        if shm is None:
            return False
        # A copy of the whole folder has a new -shm file too, and its WAL is its own.
        noted = os.pread(shm, _OWNER_NOTE.length, _OWNER_NOTE.start)
        return noted.endswith(_identity(shm)) and noted != self._owner_note(shm)

    def _owner_note(self, shm: int) -> bytes:
        return _identity(self._files["database"]) + _identity(shm)


def locks_for(path: Path, *, durable: bool) -> Locks:
    return FileLocks(path) if durable and sys.platform == "linux" else Locks(path)


def _lock(descriptor: int, part: _Range, kind: int) -> None:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, *part, 0))
    except (BlockingIOError, PermissionError):
        raise Busy from None


def _is_held_by_others(descriptor: int, part: _Range) -> bool:
    """SQLite's connections in this same process count as others."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, *part, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _byte_for(inodes: Inodes) -> _Range:
    """Never the first or last of `_ANY_WAL`, since a range of no bytes would mean all of them."""
    return _Range(_ANY_WAL.start + 1 + zlib.crc32(repr(tuple(inodes)).encode()))


def _identity(descriptor: int) -> bytes:
    """Four bytes that differ for a copy of the file, even one with the same inode number."""
    generation = b""
    with suppress(OSError):  # Not every file system counts the uses of an inode.
        generation = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
    return zlib.crc32(generation + str(os.fstat(descriptor).st_ino).encode()).to_bytes(4)


def _close_unless_in_use(files: dict[str, int], shm_path: Path) -> None:
    """The app may have connections of its own to the same file, which would lose their locks."""
    with suppress(FileNotFoundError, KeyError):
        if os.fstat(files["shm"]).st_ino == shm_path.stat().st_ino:
            _left_open[_inode(os.fstat(files["database"]))].append(files)
            return
    _close(files)


def _inode(facts: os.stat_result) -> tuple[int, int]:
    return facts.st_dev, facts.st_ino


def _close(files: dict[str, int]) -> None:
    while files:
        os.close(files.popitem()[1])


def _close_inherited() -> None:
    """A fork shares its parent's descriptors, and would keep their locks if that is killed."""
    for locks in _all_locks:
        _close(locks._files)
    for files in chain(*_left_open.values()):
        _close(files)
    _left_open.clear()


_left_open: defaultdict[tuple[int, int], list[dict[str, int]]] = defaultdict(list)
"""Descriptors that could not be closed, for the next app that opens the same file."""
_all_locks: weakref.WeakSet[FileLocks] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
