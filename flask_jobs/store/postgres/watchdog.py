"""Cuts a connection whose server has stopped answering.

TCP keepalives cannot: a frozen server's kernel, or a proxy, still answers them. Neither driver has
a time limit of its own, but both give up once their socket is shut down.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from flask_jobs.store.database import PATIENCE

SILENCE = PATIENCE + 5
"""Seconds to wait for an answer. A live server has cancelled the statement before then."""


class NoAnswer(Exception):
    """The statement may or may not have been carried out."""


class WatchedCursor:
    def __init__(self, connection: Any) -> None:
        self._cursor = connection.cursor()
        self._socket = connection.fileno()
        self._was_cut = False
        self.patience = SILENCE

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, *statement: Any) -> None:
        try:
            _watchdog.add(self)
            self._cursor.execute(*statement)
        finally:
            _watchdog.remove(self)
            if self._was_cut:
                raise NoAnswer(f"it did not answer for {SILENCE:.0f} s")

    def cut(self) -> None:
        self._was_cut = True
        with suppress(OSError):
            link = socket.socket(fileno=self._socket)
            try:
                link.shutdown(socket.SHUT_RDWR)
            finally:
                link.detach()  # The driver closes it.


class _Watchdog:
    """Its thread ends within a second of the last statement."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[WatchedCursor, float] = {}
        self._is_watching = False

    def add(self, cursor: WatchedCursor) -> None:
        with self._lock:
            self._deadlines[cursor] = time.monotonic() + cursor.patience
            if self._is_watching:
                return
            self._is_watching = True
        try:
            threading.Thread(target=self._watch, name="jobs-watchdog", daemon=True).start()
        except RuntimeError:  # Out of threads, or exiting: the statement goes unwatched.
            self._is_watching = False

    def remove(self, cursor: WatchedCursor) -> None:
        with self._lock:
            self._deadlines.pop(cursor, None)

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                for cursor, deadline in list(self._deadlines.items()):
                    if time.monotonic() > deadline:
                        del self._deadlines[cursor]
                        cursor.cut()
                if not self._deadlines:
                    self._is_watching = False
                    return


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)
