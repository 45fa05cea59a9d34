"""Makes files and folders that the app can use, whoever runs the command that makes them.

Nothing says which user the app runs as. But it has to write to the folder, so what is made there is
given to those who may do that.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flask_jobs.model.errors import JobsError

_HAS_OWNERS = hasattr(os, "geteuid")  # Not on Windows.


def make_folder(folder: Path) -> None:
    """With any that are missing above it."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    with suppress(FileExistsError):
        folder.mkdir()
        give_to_users_of(folder.parent, folder)


def make_file(file: Path, mode: int) -> bool:
    """An empty one, and its folder. False if it was there already."""
    make_folder(file.parent)
    try:
        file.touch(mode=mode, exist_ok=False)
    except FileExistsError:
        return False
    give_to_users_of(file.parent, file)
    return True


def give_to_users_of(folder: Path, new: Path) -> None:
    """As far as this user may. What an app makes in a folder of its own stays private."""
    if not _HAS_OWNERS:
        return
    facts, user = folder.stat(), os.geteuid()
    is_root = user == 0
    is_for_group = (
        facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
        and facts.st_gid != os.getegid()
        and (is_root or user != facts.st_uid)
    )
    if not (is_for_group or (is_root and facts.st_uid != 0)):
        return
    with suppress(OSError), _opened(new) as descriptor:  # Some disks allow no change of owner.
        os.fchown(descriptor, facts.st_uid if is_root else user, facts.st_gid)
        if is_for_group:
            mode = os.fstat(descriptor).st_mode
            os.fchmod(descriptor, mode | (mode & stat.S_IRWXU) >> 3)  # The same as for its owner.


def give_to_users_of_file(old: Path, new: Path) -> None:
    """For a file that is to take the place of `old`. Refuses to lock that one's owner out."""
    if not _HAS_OWNERS:
        return
    facts = old.stat()
    with _opened(new) as descriptor:
        try:
            os.fchmod(descriptor, stat.S_IMODE(facts.st_mode))
            os.fchown(descriptor, facts.st_uid, facts.st_gid)
        except PermissionError:
            if facts.st_uid != os.fstat(descriptor).st_uid:
                raise JobsError(
                    f"{old} belongs to another user, who could not open the new file. "
                    "Run this as that user, or as root."
                ) from None


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """The folder's owner could have put a link there, to a file that root would then give away."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
