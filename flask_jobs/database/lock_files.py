"""Proof that a worker on this machine has ended, so that its runs need not wait for its lease.

Each worker holds a lock on a file of its own, which the system releases when the process ends,
however it ends. A frozen worker keeps its lock. A missing file proves nothing.
"""

import functools
import hashlib
import os
import socket
import stat
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_HAS_LOCKS = hasattr(os, "geteuid")  # Not on Windows.
if _HAS_LOCKS:
    import fcntl

_KEPT = 3600
"""Seconds for which an ended worker's file waits for a worker of the same database."""

_held: set["LockFile"] = set()


class LockFile:
    """Where it cannot be made, others wait for the lease, as they do on another machine."""

    def __init__(self, worker: str) -> None:
        self._digest = digest_of(worker)
        self._open: tuple[int, Path] | None = None

    def hold(self) -> None:
        """Take the lock or, if it is held, touch the file, so that no temp cleaner deletes it."""
        with suppress(OSError):
            if self._open and self._open[1].exists():
                os.utime(self._open[1])
            elif folder := _folder():
                self.close()
                descriptor, draft = tempfile.mkstemp(dir=folder)
                self._open = descriptor, Path(draft)
                _held.add(self)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                # It gets the name that others look for only once it is locked.
                name = f"{self._digest}.{_file_identity(os.fstat(descriptor))}"
                self._open = descriptor, Path(draft).rename(folder / name)

    def remove(self) -> None:
        if self._open:
            with suppress(OSError):
                self._open[1].unlink()
        self.close()

    def close(self) -> None:
        """Others now take the worker for ended."""
        opened, self._open = self._open, None
        _held.discard(self)
        if opened:
            os.close(opened[0])


def digest_of(worker: str) -> str:
    return hashlib.sha256(worker.encode()).hexdigest()[:32]


def ended_workers(but: Collection[str] = ()) -> dict[str, Path]:
    """The file of each worker that has ended, by the digest of its id. Any app may have run it."""
    ended = {}
    with suppress(OSError):
        folder = _folder()
        for file in folder.iterdir() if folder else ():
            digest, _, identity = file.name.partition(".")
            if digest in but:
                continue
            with suppress(OSError), file.open("rb", buffering=0) as opened:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                facts = os.fstat(opened.fileno())
                if time.time() - facts.st_mtime > _KEPT:
                    file.unlink()
                elif identity == _file_identity(facts):
                    ended[digest] = file
    return ended


def _file_identity(facts: os.stat_result) -> str:
    """The machine's boot and the inode, which go into the file's name.

    A copy of the file, or another machine's on a shared disk, may look unlocked while its worker
    lives. Its name then does not match, so it is not taken as proof.
    """
    return f"{_boot()}.{facts.st_ino}"


@functools.cache
def _boot() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return digest_of(boot_id.read_text() if boot_id.exists() else socket.gethostname())[:12]


def _folder() -> Path | None:
    if not _HAS_LOCKS:
        return None
    folder = Path(tempfile.gettempdir(), f"flask-jobs-workers-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    facts = folder.lstat()  # Another user may have made it first.
    is_ours_alone = facts.st_uid == os.geteuid() and not facts.st_mode & 0o022
    return folder if stat.S_ISDIR(facts.st_mode) and is_ours_alone else None


def _close_inherited() -> None:
    """A fork would keep the lock after the worker's own process had ended."""
    for lock_file in list(_held):
        lock_file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
