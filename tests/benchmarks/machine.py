"""Describes the machine and the software that figures come from."""

import os
import platform
import sqlite3
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from tests.support.programs import MissingProgram, find_program

_PEERS = ("huey", "Procrastinate", "PgQueuer", "APScheduler", "DBOS")


def file_system(folder):
    folder = Path(folder).resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    # Of several at one mount point, the last hides the others.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def describe(folder):
    hardware = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    software = [
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
        *_postgresql(),
        *(f"{peer} {version(peer)}" for peer in _PEERS),
    ]
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {hardware}, {file_system(folder)}; {', '.join(software)}"


def flush_milliseconds(folder):
    """How long a small durable write takes, which bounds every system's commits."""
    times = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(100):
            began = time.perf_counter()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return 1000 * median(times)


def _postgresql():
    try:
        words = subprocess.check_output([find_program("initdb"), "--version"], text=True).split()
    except MissingProgram:
        return []
    return [f"PostgreSQL {words[2]}"]
