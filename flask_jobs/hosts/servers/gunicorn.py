"""gunicorn: wrap the worker's `run`, which it calls once the app has loaded and gevent patched."""

import functools
import itertools
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from flask_jobs.compat import stack
from flask_jobs.hosts.servers import exits
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, shared_start_id


def is_present() -> bool:
    return stack.find(stack.callers(), "gunicorn") is not None


def watch() -> None:
    """Attach to the worker that is booting, if any. Its hooks are for the user's config alone."""
    frame = stack.find(stack.callers(), "gunicorn.arbiter", "spawn_worker")
    worker = frame.f_locals.get("worker") if frame else None
    if worker is not None and not worker.booted:
        _attach(worker)


def from_request() -> Server | None:
    """Describe the worker that is handling the current request, if it is gunicorn's."""
    frame = stack.find(stack.callers(), "gunicorn.workers", "handle_request")
    if frame is None:
        return None
    exits.stop_at_exit()
    return _describe(frame.f_locals["self"])


@functools.cache
def _attach(worker: Any) -> None:
    serve = worker.run

    def run() -> None:
        signals = _StopSignals()
        try:
            lifetime.start_all(_describe(worker))
            serve()
            if signals.quick:
                # gevent raises SystemExit 0.1 s after the signal. It must not land in the drain.
                time.sleep(0.3)
        finally:
            worker.tmp.notify()  # The master counts `timeout` from the last sign of life.
            lifetime.stop_all()

    worker.run = run


class _StopSignals:
    """Stands before the worker's handlers, to see when the master's clock started."""

    def __init__(self) -> None:
        self.quick: set[int] = set()
        numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
        self._handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}
        for number, handler in self._handlers.items():
            if handler not in (None, signal.SIG_IGN):
                signal.signal(number, self._handle)
        # Setting a handler undid this, by which gunicorn keeps SIGTERM from disturbing a request.
        signal.siginterrupt(signal.SIGTERM, False)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        was_stopping = lifetime.is_stopping()
        lifetime.note_stopping()
        if not callable(self._handlers[number]):
            # uvicorn's worker has no handler here. It shuts down, and raises the signal again.
            if not was_stopping:
                raise SystemExit
            return
        if number != signal.SIGTERM:
            # One Ctrl-C arrives twice: as SIGINT, then as the master's SIGQUIT. Only a second
            # Ctrl-C should cut the drain short.
            is_echo = bool(self.quick) and number not in self.quick
            self.quick.add(number)
            if is_echo:
                return
        self._handlers[number](number, frame)


def _describe(worker: Any) -> Server:
    # The master kills after `graceful_timeout` when it stops, and after `timeout` (0 for never)
    # when one worker does. A worker cannot tell the two apart.
    graceful = worker.cfg.graceful_timeout
    allowed = min(graceful, worker.cfg.timeout or graceful)
    # Pids repeat in containers, and the master records no start time. But every worker inherits
    # the instant at which it imported `logging`.
    master_started = logging._startTime  # type: ignore[attr-defined]
    return Server(
        name="gunicorn",
        start_id=shared_start_id(worker.ppid, master_started),
        time_to_stop=lambda: lifetime.time_left(allowed),
        is_stopping=lambda: not worker.alive or lifetime.is_stopping(),
        before_recycling=Recycling(worker).wait_for,
    )


# gunicorn's `max_requests`, put off until the worker's jobs have ended.
#
# The master replaces a worker only once it has exited, so a drain after the last request would keep
# visitors waiting. Here the drain comes first, while the worker still serves.


class Recycling:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._drains: list[Callable[[], None]] = []
        self._requests = itertools.count(1)
        self._limit = worker.max_requests

    def wait_for(self, drain: Callable[[], None]) -> None:
        """Have `drain` called, and return, before the worker is recycled."""
        self._drains.append(drain)
        if self._worker.max_requests < sys.maxsize:  # That is gunicorn's value for no limit.
            self._take_over()

    def _take_over(self) -> None:
        worker = self._worker
        if hasattr(worker, "handle_request"):
            worker.handle_request = self._counting(worker.handle_request)
        elif hasattr(worker, "asgi"):
            worker.asgi = self._counting_asgi(worker.asgi)
        elif hasattr(getattr(worker, "config", None), "limit_max_requests"):  # uvicorn's.
            worker.wsgi = self._counting_asgi(worker.wsgi)
            worker.config.limit_max_requests = None
        else:
            return
        worker.max_requests = sys.maxsize

    def _counting(self, handle_request: Callable[..., Any]) -> Callable[..., Any]:
        def handle_and_count(*args: Any, **kwargs: Any) -> Any:
            try:
                return handle_request(*args, **kwargs)
            finally:
                self._count()

        return handle_and_count

    def _counting_asgi(self, app: Callable[..., Any]) -> Callable[..., Any]:
        async def count_and_handle(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "http":
                self._count()
            await app(scope, receive, send)

        return count_and_handle

    def _count(self) -> None:
        if next(self._requests) == self._limit:
            threading.Thread(target=self._recycle, name="jobs-recycle", daemon=True).start()

    def _recycle(self) -> None:
        self._worker.log.info("Autorestarting worker after its running jobs.")
        try:
            for drain in self._drains:
                drain()
        finally:
            if self._worker.alive:
                os.kill(os.getpid(), signal.SIGTERM)
