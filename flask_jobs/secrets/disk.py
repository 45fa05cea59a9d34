"""Read config and key files as text, and write them so that a crash leaves nothing half done."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from flask_jobs.secrets.errors import ConfigError

BOM = "\ufeff"
MAX_BYTES = 5_000_000
LIMIT = f"{MAX_BYTES // 1_000_000} MB"


def read_text(path: Path) -> str:
    """Return a file's text exactly, with its BOM and line endings."""
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, source: str) -> str:
    """Return the text of a stream, which errors call `source`."""
    raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{source} is larger than the limit of {LIMIT}.")
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
    # Raised out here, so that it does not carry the decoder's error, which holds the whole text.
    raise ConfigError(
        f"{source} is not encoded as UTF-8 (see line {line}). "
        "Save it as UTF-8, not as UTF-16 or in a Windows code page."
    )


def create_private(path: Path, text: str) -> None:
    """Write a new file that only this account can read. An existing one is left alone."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path.parent):
            file = open(path, "xb", opener=_open_private)  # noqa: SIM115
            try:
                with file:
                    _write_to_disk(file, text.encode())
            except BaseException:
                path.unlink()
                raise
    except OSError as error:
        raise ConfigError(f"Cannot create {path}: {error.strerror}.") from None


def replace_text(path: Path, old: str, new: str) -> None:
    """Swap a file's text in one step, provided that it is still `old`."""
    raw = new.encode()
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path} would grow past the limit of {LIMIT}, so it was left as it is.")
    target = path.resolve()  # A symbolic link stays one.
    staged = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with _locked(target.parent) as folder:
            try:
                if not _stage_unnamed(raw, target, staged, folder):
                    with open(staged, "xb", opener=_open_private) as file:
                        _write_to_disk(file, raw)
                        _copy_permissions(target, file.fileno())
                if read_text(target) != old:
                    raise ConfigError(f"{path} was changed by something else meanwhile. Try again.")
                staged.replace(target)
            finally:
                staged.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def _stage_unnamed(raw: bytes, target: Path, staged: Path, folder: int | None) -> bool:
    """Write a file that has no name until it is complete, or return False where none can be made.

    A process that is killed while it writes a decrypted section then leaves nothing behind.
    """
    if sys.platform != "linux" or not Path("/proc/self/fd").is_dir():
        return False
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError:
        return False
    with os.fdopen(descriptor, "wb") as file:
        _write_to_disk(file, raw)
        os.link(f"/proc/self/fd/{descriptor}", staged.name, dst_dir_fd=folder)
        _copy_permissions(target, descriptor)
    return True


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write_to_disk(file: BinaryIO, raw: bytes) -> None:
    file.write(raw)
    file.flush()
    os.fsync(file.fileno())


def _copy_permissions(source: Path, descriptor: int) -> None:
    if sys.platform == "win32":
        return
    status = source.stat()
    try:
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)
    except PermissionError:
        # Under another owner the app might no longer be able to read it.
        if not status.st_mode & stat.S_IROTH:
            raise ConfigError(f"{source} would change owner. Run this as its owner.") from None
    if sys.platform == "linux":
        # Access control lists and SELinux labels, on file systems that have them.
        with suppress(OSError):
            for attribute in os.listxattr(source):
                with suppress(PermissionError):
                    os.setxattr(descriptor, attribute, os.getxattr(source, attribute))
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


@contextmanager
def _locked(folder: Path) -> Iterator[int | None]:
    """Keep our other processes from writing in the folder, and put its new entries on disk."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
