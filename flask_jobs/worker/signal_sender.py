"""Calls the receivers of a worker's signals, in order, on a thread where they hold up no run."""

import queue
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from blinker import Signal

from flask_jobs.client.after_commit import send_run_signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import RunSignal, send_signal
from flask_jobs.error_log import ErrorLog
from flask_jobs.log import logger

_HUNG_AFTER = 5.0
"""Seconds after which a receiver is left behind, and a new thread sends the later signals."""
_MOST_THREADS = 16
_BEHIND = 1_000
"""With more signals than this waiting, the worker claims no more runs."""
_MOST_WAITING = 50_000


class AppSignal(NamedTuple):
    """A signal to send that is about no run."""

    signal: Signal
    arguments: dict[str, object]


class _Sending(NamedTuple):
    signal: Signal
    since: float


class SignalSender:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._waiting: queue.SimpleQueue[RunSignal | AppSignal | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._current: threading.Thread | None = None
        self._sending: _Sending | None = None
        self._last_sent = 0.0
        self._overflow = ErrorLog("Sending signals")

    def send(self, to_send: Iterable[RunSignal | AppSignal]) -> None:
        """Have these sent soon. Any thread may call this."""
        for one in to_send:
            if not one.signal.receivers:
                continue
            if self._waiting.qsize() < _MOST_WAITING:
                self._waiting.put(one)
            else:
                self._overflow.report("receivers are hanging, so signals are being dropped.")
        self.ensure_thread()

    @property
    def is_behind(self) -> bool:
        """Whether claims should wait for receivers, which are slow but not hanging."""
        return self._waiting.qsize() > _BEHIND and time.monotonic() - self._last_sent < 1

    @property
    def is_busy(self) -> bool:
        """Whether a signal is waiting or being sent, hanging receivers apart."""
        if sending := self._sending:
            return time.monotonic() - sending.since < _HUNG_AFTER or (
                not self._waiting.empty() and len(self._threads) < _MOST_THREADS
            )
        return not self._waiting.empty()

    def ensure_thread(self) -> None:
        """Start a thread if signals are waiting and there is none, or it hangs."""
        if not self._waiting.empty():
            with self._lock:
                self._start_thread_if_needed()

    def end_thread(self) -> None:
        """Let the thread end. Later signals get a new one."""
        with self._lock:
            if self._current:
                self._waiting.put(None)
                self._current.join(0.1)  # It may have just taken the last signal.
                self._waiting, self._current, self._sending = queue.SimpleQueue(), None, None

    def _start_thread_if_needed(self) -> None:
        sending = self._sending
        is_hung = sending and time.monotonic() - sending.since > _HUNG_AFTER
        if self._current and not is_hung:
            return
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < _MOST_THREADS:
            if sending:
                name = getattr(sending.signal, "name", "")
                logger.warning("A receiver of %s is hanging. Later signals go on without it.", name)
            self._sending = None
            self._current = threading.Thread(target=self._work, name="jobs-signals", daemon=True)
            self._threads.append(self._current)
            try:
                self._current.start()
            except RuntimeError:  # Out of threads. The signals wait for the next try.
                self._current = None

    def _work(self) -> None:
        me = threading.current_thread()
        while self._current is me and (one := self._waiting.get()):
            self._sending = _Sending(one.signal, time.monotonic())
            try:
                if isinstance(one, AppSignal):
                    send_signal(self._client.app, one.signal, **one.arguments)
                else:
                    send_run_signals(self._client, [one])
            except BaseException:  # Nothing that a receiver raises may end this thread.
                logger.exception("A receiver failed.")
            if self._current is me:
                self._sending, self._last_sent = None, time.monotonic()
