"""Wait on a thread for a server that gives no notice of being ready."""

import _thread
import os
import time
from collections.abc import Callable

from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
# A script never serves, so the thread gives up. An app slower than this starts on a request.
PATIENCE = 600.0

_polling_in: set[int] = set()
"""Processes by their ids, since a fork does not inherit the thread."""


def start_when_found(find_server: Callable[[], Server | None]) -> None:
    """Start the waiting apps as soon as `find_server` returns one."""
    if os.getpid() not in _polling_in:
        _polling_in.add(os.getpid())
        # Not a `Thread`, which ends with a KeyError if gevent has patched `threading` meanwhile.
        _thread.start_new_thread(_poll, (find_server,))


def _poll(find_server: Callable[[], Server | None]) -> None:
    pause, deadline = FIRST_PAUSE, time.monotonic() + PATIENCE
    while lifetime.server is None and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.05, LONGEST_PAUSE)
        if server := find_server():
            lifetime.start_all(server)
    _polling_in.discard(os.getpid())
