"""The thread that looks after a process's SQLite connections between transactions."""

import threading
from collections.abc import Callable

_LONGEST_JOIN = 2.0
"""Seconds. A garbage collection can close connections while it holds a lock of `threading`."""


class Watcher:
    """Calls `look` every so many seconds, from `start` until it is stopped."""

    def __init__(self, look: Callable[[], None], *, every: float) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(look, every), name="flask-jobs-sqlite", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def join(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(_LONGEST_JOIN)

    def _run(self, look: Callable[[], None], every: float) -> None:
        while not self._stopped.wait(every):
            look()
