"""Stop on SIGTERM or when the interpreter exits, for servers that have no hook of their own."""

import _thread
import atexit
import importlib
import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from flask_jobs.hosts.servers.lifetime import lifetime

_stopped = False


def stop_at_exit(serving_thread: threading.Thread | None = None) -> None:
    """Stop the apps when the main thread ends, or after it if `serving_thread` carries on."""

    def when_main_thread_ends() -> None:
        carries_on = (
            serving_thread is not None
            and serving_thread is not threading.main_thread()
            and serving_thread.is_alive()
            and not serving_thread.daemon
        )
        if carries_on:
            stop_on_sigterm()
        else:
            lifetime.stop_all()

    atexit.register(lifetime.stop_all)
    # `atexit` alone is too late for jobs that use an executor, and multiprocessing children skip
    # it. Threading's own hooks run earlier, newest first, so the executors' must be there already.
    with suppress(RuntimeError):  # The main thread has already ended.
        importlib.import_module("concurrent.futures.thread")
        threading._register_atexit(when_main_thread_ends)  # type: ignore[attr-defined]


def stop_on_sigterm() -> None:
    """Put off whatever SIGTERM does now until the apps have stopped. Only the main thread can."""
    earlier = signal.getsignal(signal.SIGTERM)
    if earlier not in (None, signal.SIG_IGN) and not isinstance(earlier, _SigtermHandler):
        with suppress(ValueError):  # Another thread, or a subinterpreter as under mod_wsgi.
            signal.signal(signal.SIGTERM, _SigtermHandler(earlier))


@dataclass(frozen=True)
class _SigtermHandler:
    earlier: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _stopped or not lifetime.is_serving:
            self._pass_on(number, frame)
        elif not lifetime.is_stopping():
            lifetime.note_stopping()
            # Not SystemExit, which a server in mid-request may swallow; and not `Thread.start`,
            # which waits, as a signal handler must not under gevent.
            _thread.start_new_thread(_stop_then_terminate, ())

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        if callable(self.earlier):
            self.earlier(number, frame)
            return
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        if _stopped:
            raise SystemExit  # The first process of a container survives the default action.


def _stop_then_terminate() -> None:
    global _stopped
    lifetime.stop_all()
    _stopped = True
    os.kill(os.getpid(), signal.SIGTERM)
