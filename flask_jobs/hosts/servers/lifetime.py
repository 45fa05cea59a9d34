"""This process's time as a server: each app started once, and stopped once."""

import gc
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from flask_jobs.compat import stack
from flask_jobs.hosts.servers.server import Server
from flask_jobs.log import logger

Callback = Callable[[Server], None]


@dataclass(eq=False)
class Watch:
    """An app that waits for its process to serve."""

    start: Callback
    stop: Callback
    modules: frozenset[str] = field(default_factory=stack.modules_being_imported)

    @property
    def loaded(self) -> bool:
        """False if the app's import failed half way, which a reloading server survives."""
        return self.modules <= sys.modules.keys()


class Lifetime:
    """The apps that wait, the server once it is known, and the apps to stop."""

    def __init__(self) -> None:
        self.server: Server | None = None
        self._serving_pid: int | None = None
        self._waiting: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._stops: list[Callback] = []
        self._stopping_since: float | None = None
        self._stopping_threads: set[int] = set()
        # Nothing waits while holding this, so it is safe although gevent may patch locks later.
        self._lock = threading.Lock()

    @property
    def is_serving(self) -> bool:
        return self._serving_pid == os.getpid()

    @property
    def is_fork_of_server(self) -> bool:
        """True in a child of a view or job, which inherits all of the server's hooks."""
        return self._serving_pid not in (None, os.getpid())

    @property
    def has_waiting_apps(self) -> bool:
        return bool(self._waiting)

    def add(self, watch: Watch) -> None:
        """Start `watch` when this process serves, unless it has been discarded by then."""
        with self._lock:
            self._waiting.add(watch)

    def start_all(self, server: Server) -> None:
        if len(self._waiting) > 1:
            gc.collect()  # An app is a reference cycle, so a discarded one lingers.
        with self._lock:
            server = self._serve(server)
            watches = [watch for watch in self._waiting if watch.loaded and not self.is_stopping()]
            self._waiting.clear()
            self._stops.extend(watch.stop for watch in watches)
        for watch in watches:
            _call(watch.start, server, "start")

    def adopt(self, server: Server, stop: Callback) -> Server:
        """Take on an app that the caller starts itself, in place of its watch."""
        with self._lock:
            self._waiting -= {watch for watch in self._waiting if watch.stop == stop}
            if stop not in self._stops:
                self._stops.append(stop)
            return self._serve(server)

    def stop_all(self) -> None:
        if self.server is None or not self.is_serving:
            return
        self.note_stopping()
        me = threading.get_ident()
        self._stopping_threads.add(me)
        try:
            while self._stops:
                _call(self._stops.pop(), self.server, "stop")
        finally:
            self._stopping_threads.discard(me)
        while self._stopping_threads:  # The process may end as soon as this call returns.
            time.sleep(0.01)

    def note_stopping(self) -> None:
        """Start the clock of `time_left`. Safe in a signal handler."""
        if self._stopping_since is None:
            self._stopping_since = time.monotonic()

    def is_stopping(self) -> bool:
        return self._stopping_since is not None

    def time_left(self, allowed: float | None) -> float | None:
        """Return what remains of the seconds that the server allows for stopping."""
        if allowed is None or self._stopping_since is None:
            return allowed
        return max(0.0, self._stopping_since + allowed - time.monotonic())

    def _serve(self, server: Server) -> Server:
        if self.server is None:
            self.server, self._serving_pid = server, os.getpid()
        return self.server


def _call(callback: Callback, server: Server, verb: str) -> None:
    try:
        callback(server)
    except Exception:  # The boundary with the server, which must go on serving.
        logger.exception("Jobs could not %s under %s.", verb, server.name)


lifetime = Lifetime()
