"""The `-wal` and `-shm` files beside a database: its latest commits, and an index of them."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from flask_jobs.log import logger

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
