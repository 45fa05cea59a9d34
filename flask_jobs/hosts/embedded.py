"""The worker inside a web process, in timer mode or request mode."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, has_request_context, request, request_finished
from werkzeug.wsgi import ClosingIterator

from flask_jobs import clock, instrumentation, signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import send_signal
from flask_jobs.execution.isolation import child
from flask_jobs.hosts import servers
from flask_jobs.log import ErrorLog
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.settings import Mode
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import STOP_GRACE, Worker

_WAKE_EVERY = 1.0
_RECYCLING_WAITS = 3600.0
"""Seconds for which a long job can keep its process from being recycled."""


class EmbeddedHost:
    """Both modes run the same worker. In request mode it leaves when nothing is due."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._thread: _WorkerThread | None = None
        self._pids_started: dict[int, object] = {}
        self.needs_requests = True
        """False while there is no point in telling this host of a request."""
        self.is_awake = False
        """Whether the worker is already going to look for work."""

    def start(self, server: servers.Server) -> None:
        """The server is up."""
        # Two first requests may race. `setdefault` picks one, with no lock for a fork to inherit.
        this_call = object()
        if self._may_run() and self._pids_started.setdefault(os.getpid(), this_call) is this_call:
            self._thread = _WorkerThread(self._client, server, self)
            self._thread.begin()
            server.before_recycling(self._thread.retire)

    def start_unrecognised(self) -> None:
        """The app says that this process serves it."""
        if self._may_run() and (server := servers.declared(self.stop)):
            self.start(server)

    def stop(self, server: servers.Server) -> None:
        """The server is stopping: drain within the time that it allows."""
        if self._thread and self._thread.pid == os.getpid():
            timeout = self._client.settings.shutdown_timeout.total_seconds()
            if (allowed := server.time_to_stop()) is not None:
                timeout = min(timeout, max(allowed - STOP_GRACE - 1, allowed / 2))
            self._thread.end(timeout)

    def wake_for_request(self, environ: WSGIEnvironment) -> None:
        if not self._may_run():
            return
        if self._thread is None or self._thread.pid != os.getpid():
            # Under a server that gave no notice of its start, the first request does.
            server = servers.first_request(environ, self.stop)
            if server is None and self._client.settings.mode is Mode.REQUEST:
                server = servers.unknown_caller(self.stop)  # This mode was asked for by name.
            if server:
                self.start(server)
        self.wake()

    def wake(self) -> None:
        """Have the worker look for work, if this process has one."""
        if self._thread and self._thread.pid == os.getpid():
            self._thread.wake()

    def _may_run(self) -> bool:
        client = self._client
        is_test = client.app.testing or client.under_test
        return not (is_test or child.is_child or client.settings.mode is Mode.OFF)


class _WorkerThread:
    """A worker on a thread. It is made at the start, after any fork or gevent patch."""

    def __init__(self, client: Client, server: servers.Server, host: EmbeddedHost) -> None:
        self.pid = os.getpid()
        self._client = client
        self._host = host
        self._server = server
        self._mode = client.settings.mode
        options = WorkerOptions(
            self._mode.value,
            start_id=server.start_id,
            should_stop=server.is_stopping,
            on_mode=self._switch_to,
        )
        self._worker = Worker(client, options)
        self._errors = ErrorLog("The jobs worker")
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._has_started = False

    def begin(self) -> None:
        with self._lock:
            self._start_thread()

    def wake(self) -> None:
        with self._lock:
            if self._thread is None and not self._worker.is_stopping:
                self._start_thread()
            self._host.is_awake = True

    def retire(self) -> None:
        """Work on until the present runs have ended. Then claim no more, and wait for the rest.

        With a drain alone, a job that takes longer than a process lives would never finish.
        """
        deadline = clock.monotonic() + _RECYCLING_WAITS
        present = self._worker.claims
        while present and clock.monotonic() < deadline and not self._ending.wait(0.25):
            present &= self._worker.claims
        usual = self._client.settings.shutdown_timeout.total_seconds()
        self.end(max(usual, deadline - clock.monotonic()))

    def end(self, timeout: float) -> None:
        """Drain. A later call can only shorten the time."""
        self._worker.stop(timeout)
        with self._lock:
            is_first = not self._ending.is_set()
            self._ending.set()
        if is_first and self._has_started:
            send_signal(self._client.app, signals.scheduler_stopping)
        if thread := self._thread:
            thread.join(timeout + STOP_GRACE + 0.5)
        if not (thread and thread.is_alive()):
            self._worker.sign_off()

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name="jobs-worker", daemon=True)
        with self._server.starting_thread():
            thread.start()
        self._thread = thread

    @instrumentation.suppressed()
    def _serve(self) -> None:
        if not self._has_started:
            with suppress(DatabaseError):  # The worker will report it.
                self._switch_to(self._client.switched_mode())
        while True:
            with self._lock:
                is_wanted = self._host.is_awake or self._mode is Mode.TIMER
                if self._worker.is_stopping or not is_wanted:
                    self._thread = None
                    return
                self._host.is_awake = False
            began = clock.monotonic()
            self._work()
            # Wait out the second, so that a busy site does not query for work after every request.
            if not self._worker.is_stopping:
                self._ending.wait(max(0, began + _WAKE_EVERY - clock.monotonic()))

    def _work(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._client.send_started_once()
        try:
            self._worker.run(stays=lambda: self._mode is Mode.TIMER)
        except Exception as error:  # noqa: BLE001  It is logged, and the next request tries again.
            self._errors.report(error)
        else:
            self._errors.clear()

    def _switch_to(self, switched: Mode | None) -> None:
        mode = switched or self._client.settings.mode
        self._host.needs_requests = mode is Mode.REQUEST
        if mode is not self._mode:
            self._mode = mode
            self._worker.change_options(kind=mode.value)


# WSGI middleware that tells the embedded host of requests. It never runs a job itself.

_SEEN = "flask_jobs.middleware"
"""In the environ of a request that came through the middleware."""


class JobsMiddleware:
    def __init__(self, wsgi_app: WSGIApplication, host: EmbeddedHost) -> None:
        self.app = wsgi_app
        self._host = host
        self._errors = ErrorLog("Starting the jobs worker")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[_SEEN] = True
        if not self._host.needs_requests:
            return self.app(environ, start_response)
        sent: Sequence[tuple[str, str]] = ()

        def note_headers(status, headers, *exc_info):  # type: ignore[no-untyped-def]
            # Annotations here would be evaluated again for every request.
            nonlocal sent
            sent = headers
            return start_response(status, headers, *exc_info)

        try:
            body = self.app(environ, note_headers)
        finally:
            if not self._host.is_awake:
                self._safely(self._host.wake_for_request, environ)
        for name, _ in sent:
            if name.lower() == "content-length":
                return body
        if _is_known_to_server(body, environ):
            return body
        # A stream may enqueue as it goes.
        return ClosingIterator(body, partial(self._safely, self._host.wake))

    def notice_bypass(self, app: Flask, **_: object) -> None:
        """Receives `request_finished`. Connexion calls the `wsgi_app` that was there before us."""
        if _SEEN in request.environ:
            request_finished.disconnect(self.notice_bypass, app)
        elif self._host.needs_requests and not self._host.is_awake:
            self._safely(self._host.wake_for_request, request.environ)

    def notice_waiting(self) -> None:
        """A view that waits for a run cannot answer first, so the worker must not wait for that."""
        if not self._host.needs_requests or self._host.is_awake:
            return
        if has_request_context() and _SEEN in request.environ:  # A job may push a context too.
            self._safely(self._host.wake_for_request, request.environ)
        else:
            self._safely(self._host.wake)

    def _safely(self, call: Callable[..., None], *arguments: object) -> None:
        try:
            call(*arguments)
        except Exception as error:  # noqa: BLE001  It is logged: jobs never break a request.
            self._errors.report(error)


def _is_known_to_server(body: Iterable[bytes], environ: WSGIEnvironment) -> bool:
    """Whether the server must see this very object, to measure a list or to use `sendfile`."""
    wrapper = environ.get("wsgi.file_wrapper")
    if isinstance(wrapper, type) and isinstance(body, wrapper):
        return True
    return isinstance(body, list | tuple) or hasattr(body, "read")  # uWSGI's wrapper is the file.
