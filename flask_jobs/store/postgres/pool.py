"""A pool that keeps one connection while its process is idle.

A server allows few connections, and every web process has a pool. So threads share one for as long
as that costs them little, and the others are closed soon after their last use.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flask_jobs.model.errors import DatabaseError
from flask_jobs.store.database import PATIENCE

SIZE = 4
_GROW_AFTER = 0.05
"""Seconds that threads have waited, together and within a second, before another is opened."""
_CLOSE_SPARE_AFTER = 2.0


@dataclass(eq=False)
class Pooled:
    connection: Any
    opened_at: float = field(default_factory=time.monotonic)
    used_at: float = 0.0
    """When it was last given back, or 0 for a new connection."""
    replan_at: float = 0.0
    is_broken: bool = False


class ConnectionPool:
    """It belongs to the process that made it."""

    def __init__(self, connect: Callable[[], Any], max_age: float) -> None:
        self.pid = os.getpid()
        self._connect = connect
        self._max_age = max_age
        self._changed = threading.Condition()
        self._idle: list[Pooled] = []
        """The one that was used last comes last."""
        self._count = 0
        self._waited = self._waited_since = 0.0
        self._is_trimming = False
        weakref.finalize(self, _close_all, self._idle, self.pid)

    def take(self) -> Pooled:
        if pooled := self._take_idle_or_make_room():
            return pooled
        try:
            return Pooled(self._connect())
        except BaseException:
            self._forget(1)
            raise

    def give_back(self, pooled: Pooled) -> None:
        pooled.used_at = time.monotonic()
        if pooled.is_broken:
            self._discard([pooled])
            return
        with self._changed:
            self._idle.append(pooled)
            self._changed.notify()
            starts_trimming = len(self._idle) > 1 and not self._is_trimming
            self._is_trimming |= starts_trimming
        if starts_trimming:
            try:
                threading.Thread(target=self._trim, name="jobs-connections", daemon=True).start()
            except RuntimeError:  # Out of threads, or exiting. The next call tries again.
                self._is_trimming = False

    def close_idle(self) -> None:
        with self._changed:
            idle, self._idle[:] = self._idle.copy(), []
        self._discard(idle)

    def _take_idle_or_make_room(self) -> Pooled | None:
        began = time.monotonic()
        with self._changed:
            if began - self._waited_since > 1:
                self._waited, self._waited_since = 0.0, began
            while not self._idle:
                has_room = self._count < SIZE
                if has_room and (self._waited >= _GROW_AFTER or not self._count):
                    self._count, self._waited = self._count + 1, 0.0
                    return None
                if (now := time.monotonic()) - began > PATIENCE:
                    raise DatabaseError(
                        f"No connection to the jobs database was free in {PATIENCE:.0f} s."
                    )
                self._changed.wait(_GROW_AFTER if has_room else PATIENCE)
                self._waited += time.monotonic() - now
            pooled = self._idle.pop()
        if began - pooled.opened_at < self._max_age:
            return pooled
        _close_all([pooled], self.pid)
        return None

    def _trim(self) -> None:
        is_done = False
        while not is_done:
            time.sleep(_CLOSE_SPARE_AFTER / 4)
            with self._changed:
                too_old = time.monotonic() - _CLOSE_SPARE_AFTER
                spare = [pooled for pooled in self._idle[:-1] if pooled.used_at < too_old]
                self._idle[:] = [pooled for pooled in self._idle if pooled not in spare]
                is_done = self._count - len(spare) <= 1
                self._is_trimming = not is_done
            self._discard(spare)

    def _discard(self, connections: list[Pooled]) -> None:
        _close_all(connections, self.pid)
        self._forget(len(connections))

    def _forget(self, count: int) -> None:
        with self._changed:
            self._count -= count
            self._changed.notify(count)


def _close_all(connections: list[Pooled], pid: int) -> None:
    """A fork leaves them alone, or it would end its parent's sessions."""
    if os.getpid() != pid:
        return
    for pooled in connections:
        with suppress(Exception):
            pooled.connection.close()
