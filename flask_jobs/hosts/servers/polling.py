"""Wait on a thread for a server that gives no notice of being ready."""

import threading
import time
from collections.abc import Callable

from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
# A script never serves, so the thread gives up. An app slower than this starts on a request.
PATIENCE = 600.0

_thread: threading.Thread | None = None


def start_when_found(find_server: Callable[[], Server | None]) -> None:
    """Start the waiting apps as soon as `find_server` returns one."""
    global _thread
    if _thread is None or not _thread.is_alive():
        _thread = threading.Thread(
            target=_poll, args=[find_server], name="flask-jobs-detect-server", daemon=True
        )
        _thread.start()


def _poll(find_server: Callable[[], Server | None]) -> None:
    pause, deadline = FIRST_PAUSE, time.monotonic() + PATIENCE
    while lifetime.server is None and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.05, LONGEST_PAUSE)
        if server := find_server():
            lifetime.start_all(server)
