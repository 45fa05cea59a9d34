"""The worker inside a web process, in timer mode or request mode."""

import os
import threading
import time
from contextlib import suppress
from wsgiref.types import WSGIEnvironment

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.engine.worker import LAST_CALL, Worker
from flask_jobs.hosts import servers
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.settings import Mode
from flask_jobs.store import marks

_WAKE_EVERY = 1.0


class EmbeddedHost:
    """Both modes run the same worker. In request mode it leaves when nothing is due."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._shift: _Shift | None = None
        self._pids_started: dict[int, object] = {}
        self.needs_requests = True
        """False while there is no point in telling this host of a response."""

    def start(self, server: servers.Server) -> None:
        """The server is up."""
        if self._may_run() and self._pids_started.setdefault(os.getpid(), me := object()) is me:
            self._shift = _Shift(self._client, server, self)
            self._shift.begin()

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
                server = servers.this_process("a WSGI caller")  # This mode was asked for by name.
            if server:
                self.start(server)
        if self._shift and self._shift.pid == os.getpid():
            self._shift.rouse()

    def _may_run(self) -> bool:
        client = self._client
        return not (client.app.testing or client.under_test or client.settings.mode is Mode.OFF)


class _Shift:
    """One process's time as a worker. It is made at the start, after any fork or gevent patch."""

    def __init__(self, client: Client, server: servers.Server, host: EmbeddedHost) -> None:
        self.pid = os.getpid()
        self._client = client
        self._host = host
        self._mode = client.settings.mode
        self._worker = Worker(
            client, self._mode.value, start_id=server.start_id, is_stopping=server.is_stopping
        )
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_wanted = False
        self._has_started = False

    def begin(self) -> None:
        with self._lock:
            self._start_thread()

    def rouse(self) -> None:
        self._is_wanted = True
        with self._lock:
            if self._thread is None and not self._worker.is_stopping:
                self._start_thread()

    def end(self, timeout: float) -> None:
        self._worker.stop(timeout)
        if self._has_started:
            self._client.send(signals.scheduler_stopping)
        if thread := self._thread:
            thread.join(timeout + LAST_CALL + 0.5)
        if not (thread and thread.is_alive()):
            self._worker.leave()

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="jobs-worker", daemon=True)
        thread.start()
        self._thread = thread

    def _serve(self) -> None:
        if not self._has_started:
            with suppress(DatabaseError):  # The worker will report it.
                self._switch_to(self._client.database.read(marks.get, marks.MODE))
        while True:
            with self._lock:
                if self._worker.is_stopping or not (self._is_wanted or self._mode is Mode.TIMER):
                    self._thread = None
                    return
                self._is_wanted = False
            began = time.monotonic()
            self._work()
            # A request in the rest of this second is seen to at its end.
            if not self._worker.is_stopping:
                time.sleep(max(0, began + _WAKE_EVERY - time.monotonic()))

    def _work(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._client.send(signals.scheduler_started)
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
