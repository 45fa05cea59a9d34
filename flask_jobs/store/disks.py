"""Which kind of disk a path is on, where the system says so."""

import re
from pathlib import Path

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_DISKS = {"nfs": "NFS", "nfs4": "NFS", "cifs": "SMB", "smb3": "SMB"}
_OVERLAYS = ("overlay", "fuse.fuse-overlayfs")


def network_disk(path: Path) -> str | None:
    """The kind of network file system that it is on."""
    return "SMB" if path.drive.startswith("\\\\") else _NETWORK_DISKS.get(_file_system(path))


def is_on_overlay(path: Path) -> bool:
    """A container's own disk is an overlay on its image. A volume is not."""
    return _file_system(path) in _OVERLAYS


def _file_system(path: Path) -> str:
    kinds = {}
    for line in _MOUNTS.read_text("utf-8", "replace").splitlines() if _MOUNTS.exists() else ():
        _, escaped, kind, *_ = line.split()
        # The kernel writes a space in a mount point in octal, as \040.
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped))] = kind
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "")
