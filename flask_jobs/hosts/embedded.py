"""The worker inside a web process, in timer mode or request mode."""

import os
import threading
import time
from contextlib import suppress
from wsgiref.types import WSGIEnvironment

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.engine import child
from flask_jobs.engine.worker import LAST_CALL, Worker
from flask_jobs.hosts import servers
from flask_jobs.hosts.starting import announce_start
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.settings import Mode
from flask_jobs.store import claims, marks

_WAKE_EVERY = 1.0
_RECYCLING_WAITS = 3600.0
"""Seconds for which a long job can keep its process from being recycled."""


class EmbeddedHost:
    """Both modes run the same worker. In request mode it leaves when nothing is due."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._shift: _Shift | None = None
        self._pids_started: dict[int, object] = {}
        self.needs_requests = True
        """False while there is no point in telling this host of a response."""
        self.is_roused = False
        """Whether the worker is already going to look for work."""

    def start(self, server: servers.Server) -> None:
        """The server is up."""
        if self._may_run() and self._pids_started.setdefault(os.getpid(), me := object()) is me:
            self._shift = _Shift(self._client, server, self)
            self._shift.begin()
            server.before_recycling(self._shift.retire)

    def stop(self, server: servers.Server) -> None:
        """The server is stopping: drain within the time that it allows."""
        if self._shift and self._shift.pid == os.getpid():
            timeout = self._client.settings.shutdown_timeout.total_seconds()
            if (allowed := server.time_to_stop()) is not None:
                timeout = min(timeout, max(allowed - LAST_CALL - 1, allowed / 2))
            self._shift.end(timeout)

    def after_response(self, environ: WSGIEnvironment) -> None:
        if not self._may_run():
            return
        if self._shift is None or self._shift.pid != os.getpid():
            # Under a server that gave no notice of its start, the first request does.
            server = servers.first_request(environ, self.stop)
            if server is None and self._client.settings.mode is Mode.REQUEST:
                server = servers.unknown_caller(self.stop)  # This mode was asked for by name.
            if server:
                self.start(server)
        self.rouse()

    def rouse(self) -> None:
        """Have the worker look for work, if this process has one."""
        if self._shift and self._shift.pid == os.getpid():
            self._shift.rouse()

    def _may_run(self) -> bool:
        client = self._client
        is_test = client.app.testing or client.under_test
        return not (is_test or child.is_child or client.settings.mode is Mode.OFF)


class _Shift:
    """One process's time as a worker. It is made at the start, after any fork or gevent patch."""

    def __init__(self, client: Client, server: servers.Server, host: EmbeddedHost) -> None:
        self.pid = os.getpid()
        self._client = client
        self._host = host
        self._server = server
        self._mode = client.settings.mode
        self._worker = Worker(
            client, self._mode.value, start_id=server.start_id, is_stopping=server.is_stopping
        )
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._has_started = False

    def begin(self) -> None:
        with self._lock:
            self._start_thread()

    def rouse(self) -> None:
        with self._lock:
            if self._thread is None and not self._worker.is_stopping:
                self._start_thread()
            self._host.is_roused = True

    def retire(self) -> None:
        """Work on until the present runs have ended, and then drain.

        With a drain alone, a job that takes longer than a process lives would never finish.
        """
        deadline = time.monotonic() + _RECYCLING_WAITS
        with suppress(DatabaseError):  # The worker reports it.
            present = self._claims()
            while present and time.monotonic() < deadline and not self._ending.wait(0.25):
                present &= self._claims()
        self.end(self._client.settings.shutdown_timeout.total_seconds())

    def end(self, timeout: float) -> None:
        """Drain. A later call can only shorten the time."""
        self._worker.stop(timeout)
        with self._lock:
            is_first = not self._ending.is_set()
            self._ending.set()
        if is_first and self._has_started:
            self._client.send(signals.scheduler_stopping)
        if thread := self._thread:
            thread.join(timeout + LAST_CALL + 0.5)
        if not (thread and thread.is_alive()):
            self._worker.leave()

    def _claims(self) -> set[tuple[str, int]]:
        return set(self._client.database.read(claims.held_by, self._worker.heartbeat.record.id))

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="jobs-worker", daemon=True)
        with self._server.starting_thread():
            thread.start()
        self._thread = thread

    def _serve(self) -> None:
        if not self._has_started:
            with suppress(DatabaseError):  # The worker will report it.
                self._switch_to(self._client.database.read(marks.get, marks.MODE))
        while True:
            with self._lock:
                is_wanted = self._host.is_roused or self._mode is Mode.TIMER
                if self._worker.is_stopping or not is_wanted:
                    self._thread = None
                    return
                self._host.is_roused = False
            began = time.monotonic()
            self._work()
            # A request in the rest of this second is seen to at its end.
            if not self._worker.is_stopping:
                self._ending.wait(max(0, began + _WAKE_EVERY - time.monotonic()))

    def _work(self) -> None:
        if not self._has_started:
            self._has_started = True
            announce_start(self._client)
        try:
            self._worker.run(self._stays)
            self._stays()
        except Exception as error:  # noqa: BLE001  It is logged, and the next request tries again.
            self._worker.trouble.report(error)

    def _stays(self) -> bool:
        if outlook := self._worker.lookout.outlook:
            self._switch_to(outlook.mode)
        return self._mode is Mode.TIMER

    def _switch_to(self, stored: str | None) -> None:
        mode = Mode(stored) if stored else self._client.settings.mode
        self._host.needs_requests = mode is Mode.REQUEST
        if mode is not self._mode:
            self._mode = mode
            self._worker.heartbeat.record = self._worker.heartbeat.record._replace(kind=mode.value)
