"""Let another account of this machine read one key file, through an access control list."""

import errno
import os
import struct
import subprocess
import sys
from enum import IntEnum
from pathlib import Path
from typing import TypeAlias

from flask_jobs.secrets.errors import ConfigError

_READ, _SEARCH = 4, 1

# Linux keeps a file's list in an attribute, laid out as in <linux/posix_acl_xattr.h>. Writing it
# ourselves spares a server the setfacl program, which few images have.
_ATTRIBUTE = "system.posix_acl_access"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_NO_ID = 0xFFFFFFFF


class _Tag(IntEnum):
    OWNER = 0x01
    USER = 0x02
    OWNING_GROUP = 0x04
    GROUP = 0x08
    MASK = 0x10
    OTHER = 0x20


_AccessList: TypeAlias = dict[tuple[int, int], int]


def let_account_read(key_file: Path, account: str) -> None:
    """Let an account list the keys folder and read this one file in it."""
    try:
        if sys.platform == "linux":
            _allow_on_linux(key_file, account)
        elif sys.platform == "darwin":
            _run("/bin/chmod", "+a", f"user:{account} allow list,search", str(key_file.parent))
            _run("/bin/chmod", "+a", f"user:{account} allow read", str(key_file))
        elif sys.platform == "win32":
            _run("icacls", str(key_file.parent), "/grant", f"{account}:(RX)")
            _run("icacls", str(key_file), "/grant", f"{account}:(R)")
        else:
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
    except OSError as error:
        raise ConfigError(
            f"Cannot change who may read {key_file}: {error.strerror}. "
            f"Give {account} a copy of its own instead."
        ) from None


def _run(*command: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ConfigError(f"{command[0]} failed: {(result.stderr or result.stdout).strip()}")


if sys.platform == "linux":
    import pwd

    def _allow_on_linux(key_file: Path, account: str) -> None:
        try:
            user = pwd.getpwuid(int(account)) if account.isdecimal() else pwd.getpwnam(account)
        except KeyError:
            raise ConfigError(f"This machine has no account called {account!r}.") from None
        folder = key_file.parent.resolve()
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        # Opening up someone's home folder is more than was asked for.
        for parent in reversed(folder.parents):
            if not _may_search(parent, user.pw_uid, groups):
                raise ConfigError(
                    f"{account} cannot reach {key_file}, because {parent} is closed to it. Move "
                    "the key to a folder such as /etc/myapp/keys, and set JOBS_KEYS_DIR to that."
                )
        _allow(folder, user.pw_uid, _READ | _SEARCH)
        _allow(key_file, user.pw_uid, _READ)

    def _allow(path: Path, uid: int, rights: int) -> None:
        entries = _access_list(path)
        mask = entries.pop((_Tag.MASK, _NO_ID), 0o7)
        new_mask = rights
        for tag, who in entries:
            if tag in (_Tag.USER, _Tag.OWNING_GROUP, _Tag.GROUP):
                # Widening the mask must not revive rights that a chmod took from others.
                entries[tag, who] &= mask
                new_mask |= entries[tag, who]
        entries[_Tag.USER, uid] = entries.get((_Tag.USER, uid), 0) | rights
        entries[_Tag.MASK, _NO_ID] = new_mask
        packed = (_ENTRY.pack(tag, entries[tag, who], who) for tag, who in sorted(entries))
        os.setxattr(path, _ATTRIBUTE, _VERSION + b"".join(packed))

    def _may_search(folder: Path, uid: int, groups: list[int]) -> bool:
        entries, status = _access_list(folder), folder.stat()
        if uid in (0, status.st_uid):
            return True
        mask = entries.get((_Tag.MASK, _NO_ID), 0o7)
        if (_Tag.USER, uid) in entries:
            return bool(entries[_Tag.USER, uid] & mask & _SEARCH)
        matching = [entries[_Tag.GROUP, gid] for gid in groups if (_Tag.GROUP, gid) in entries]
        if status.st_gid in groups:
            matching.append(entries[_Tag.OWNING_GROUP, _NO_ID])
        if matching:
            return any(rights & mask & _SEARCH for rights in matching)
        return bool(entries[_Tag.OTHER, _NO_ID] & _SEARCH)

    def _access_list(path: Path) -> _AccessList:
        try:
            raw = os.getxattr(path, _ATTRIBUTE).removeprefix(_VERSION)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
            mode = path.stat().st_mode
            shifts = {_Tag.OWNER: 6, _Tag.OWNING_GROUP: 3, _Tag.OTHER: 0}
            return {(tag, _NO_ID): mode >> shift & 0o7 for tag, shift in shifts.items()}
        return {(tag, who): rights for tag, rights, who in _ENTRY.iter_unpack(raw)}
