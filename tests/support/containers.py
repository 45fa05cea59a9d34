"""A program as a container's own command, without a container engine."""

MOUNTS = """\
overlay / overlay rw,relatime,lowerdir=/var/lib/docker/l/A,upperdir=/var/lib/docker/b/diff 0 0
proc /proc proc rw,nosuid,nodev,noexec,relatime 0 0
"""

_ON_OVERLAY = """
    mount -t tmpfs tmpfs "$0/layers" && mkdir "$0/layers/upper" "$0/layers/work" &&
    mount -t overlay overlay "$0/app" \
        -o "lowerdir=$0/app,upperdir=$0/layers/upper,workdir=$0/layers/work" &&
    cd "$0/app" && exec "$@"
"""


def real_prefix(folder):
    """Makes a command process 1, with `folder/app` on an overlay. Not every machine allows it."""
    (folder / "layers").mkdir(exist_ok=True)
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    return [*unshare, "sh", "-c", _ON_OVERLAY, str(folder)]


def stand_in(folder):
    """Python code after which its process takes itself for process 1, and `/` for an overlay."""
    (mounts := folder / "mounts").write_text(MOUNTS)
    return (
        "import os, pathlib; from flask_jobs.database import disks; "
        f"disks._FIRST_PROCESS, disks._MOUNTS = os.getpid(), pathlib.Path({str(mounts)!r})"
    )
