"""gunicorn: wrap the worker's `run`, which it calls once the app has loaded and gevent patched."""

import functools
import logging
import signal
import time
from types import FrameType
from typing import Any

from flask_jobs.compat import stack
from flask_jobs.hosts.servers import exits
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.recycling import Recycling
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
