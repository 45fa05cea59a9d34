"""Stop on SIGTERM or when the interpreter exits, for servers that have no hook of their own."""

import _thread
import atexit
import importlib
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from flask_jobs.hosts.servers.lifetime import lifetime

# Only the main thread may set a signal handler, and a signal is the only way to make it run code.
# This one is ignored by default, so handling it changes nothing in a script. Windows has none.
_CALL_MAIN_THREAD = getattr(signal, "SIGURG", None)
_MAIN_THREAD_PATIENCE = 2.0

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
            prepare_main_thread()  # The app may have been made on the serving thread.
            stop_on_sigterm()
        else:
            lifetime.stop_all()

    atexit.register(lifetime.stop_all)
    # `atexit` alone is too late for jobs that use an executor, and multiprocessing children skip
    # it. Threading's own hooks run earlier, newest first, so the executors' must be there already.
    with suppress(RuntimeError):  # The main thread has already ended.
        importlib.import_module("concurrent.futures.thread")
        threading._register_atexit(when_main_thread_ends)  # type: ignore[attr-defined]


def prepare_main_thread() -> None:
    """Let any thread call `stop_on_sigterm` later. Until then SIGTERM is left alone."""
    if _CALL_MAIN_THREAD and signal.getsignal(_CALL_MAIN_THREAD) is signal.SIG_DFL:
        with suppress(ValueError):  # This is not the main thread.
            signal.signal(_CALL_MAIN_THREAD, _catch_sigterm)


def stop_on_sigterm() -> None:
    """Put off whatever SIGTERM does now until the apps have stopped."""
    if _CALL_MAIN_THREAD and signal.getsignal(_CALL_MAIN_THREAD) is _catch_sigterm:
        os.kill(os.getpid(), _CALL_MAIN_THREAD)
        # Wait for the main thread, so that no job starts while SIGTERM would still kill it.
        deadline = time.monotonic() + _MAIN_THREAD_PATIENCE
        while _is_sigterm_uncaught() and time.monotonic() < deadline:
            time.sleep(0.005)


def _is_sigterm_uncaught() -> bool:
    handler = signal.getsignal(signal.SIGTERM)
    return handler not in (None, signal.SIG_IGN) and not isinstance(handler, _SigtermHandler)


def _catch_sigterm(number: int, frame: FrameType | None) -> None:
    if _is_sigterm_uncaught():
        signal.signal(signal.SIGTERM, _SigtermHandler(signal.getsignal(signal.SIGTERM)))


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
