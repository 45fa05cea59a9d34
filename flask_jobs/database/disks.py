"""Which kind of disk a path is on, where the system says so."""

import os
import re
import stat
import sys
from pathlib import Path

from flask import Flask

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_DISKS = {"nfs": "NFS", "nfs4": "NFS", "cifs": "SMB", "smb3": "SMB"}
_OVERLAYS = ("overlay", "fuse.fuse-overlayfs")


def network_disk(path: Path) -> str | None:
    """The kind of network file system that it is on."""
    return "SMB" if path.drive.startswith("\\\\") else _NETWORK_DISKS.get(_file_system(path))


def _is_on_overlay(path: Path) -> bool:
    """A container's own disk is an overlay on its image. A volume is not."""
    return _file_system(path) in _OVERLAYS


def _file_system(path: Path) -> str:
    kinds = {}
    for line in _MOUNTS.read_text("utf-8", "replace").splitlines() if _MOUNTS.exists() else ():
        _, escaped, kind, *_ = line.split()
        # The kernel writes a space in a mount point in octal, as \040.
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped))] = kind
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "")


# Whether an app is deployed in a container whose own disk would hold its jobs.

_FIRST_PROCESS = 1


def container_would_lose(app: Flask, file: Path) -> bool:
    """False for someone who develops or tests in a container, and expects to keep nothing."""
    if app.debug or "PYTEST_VERSION" in os.environ:
        return False
    # `init_app` lets a command such as `RUN flask assets build` pass. It may never use the file.
    if "jobs" not in app.extensions and _is_other_flask_command():
        return False
    return _is_on_overlay(file.resolve()) and _is_containers_command()


def _is_other_flask_command() -> bool:
    """Other than `flask run` and `flask jobs`. Flask loads the app before it picks the command."""
    return "FLASK_RUN_FROM_CLI" in os.environ and {"run", "jobs"}.isdisjoint(sys.argv)


def _is_containers_command() -> bool:
    """Whether process 1 is this program or its wrapper, such as `sh -c` or an init.

    Such a program writes to the container's log, as process 1 does. One that was started by
    `docker exec`, over SSH or by an editor writes elsewhere. A shell that is process 1 shares its
    terminal, but gives each command a process group of its own.
    """
    try:
        is_in_its_group = os.getpgid(_FIRST_PROCESS) == os.getpgrp()
        try:
            log = Path(f"/proc/{_FIRST_PROCESS}/fd/2").stat()
        except PermissionError:  # A wrapper or a master that stays root, while the app does not.
            return is_in_its_group
        is_terminal = stat.S_ISCHR(log.st_mode)
        return os.path.samestat(log, os.fstat(2)) and (is_in_its_group or not is_terminal)
    except OSError:
        return False
