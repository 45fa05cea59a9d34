"""Calls the receivers of a worker's signals, in order, on a thread where they hold up no run."""

import atexit
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from blinker import Signal

from flask_jobs import clock
from flask_jobs.client.after_commit import send_run_signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import RunSignal, name_of, send_signal
from flask_jobs.log import ErrorLog, logger
from flask_jobs.model.values.text import where_raised

_HUNG_AFTER = 5.0
"""Seconds after which a receiver is left behind, and a new thread sends the later signals."""
_MOST_THREADS = 16
_BEHIND = 1_000
"""With more signals than this waiting, the worker claims no more runs."""
_MOST_WAITING = 50_000
_MOST_RUNS_NAMED = 100


class AppSignal(NamedTuple):
    """A signal to send that is about no run."""

    signal: Signal
    arguments: dict[str, object]


class _Sending(NamedTuple):
    signal: RunSignal | AppSignal
    since: float


class SignalSender:
    """A signal is in `_waiting`, then in `_sending`, until it has been handled or logged."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition()
        self._waiting: deque[RunSignal | AppSignal] = deque()
        self._sending: dict[threading.Thread | None, _Sending] = {}
        """By thread: the current one, and those that were left behind."""
        self._current: threading.Thread | None = None
        self._last_sent = 0.0
        self._overflow = ErrorLog("Sending signals")
        _senders[self] = os.getpid()

    def send(self, to_send: Iterable[RunSignal | AppSignal]) -> None:
        """Have these sent soon. Any thread may call this."""
        for one in to_send:
            if not one.signal.receivers:
                continue
            if len(self._waiting) < _MOST_WAITING:
                self._waiting.append(one)
            else:
                self._overflow.report("receivers are hanging, so signals are being dropped.")
        self.ensure_thread()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def is_behind(self) -> bool:
        """Whether claims should wait for receivers, which are slow but not hanging."""
        return len(self._waiting) > _BEHIND and clock.monotonic() - self._last_sent < 1

    @property
    def is_busy(self) -> bool:
        """Whether a signal is waiting or being sent, hanging receivers apart."""
        with self._changed:
            if self._current in self._sending and not self._is_hanging:
                return True
            return bool(self._waiting) and len(self._sending) < _MOST_THREADS

    def ensure_thread(self) -> None:
        """Start a thread if signals are waiting and there is none, or it hangs."""
        if not self._waiting:
            return
        with self._changed:
            if (not self._current or self._is_hanging) and len(self._sending) < _MOST_THREADS:
                self.end_thread()
                self._start_thread()
            self._changed.notify_all()

    def end_thread(self) -> None:
        """Let the thread end once its receiver returns. Later signals get a new one."""
        with self._changed:
            if self._is_hanging:
                one = self._sending[self._current].signal
                about = f" for run {one.run.id}" if isinstance(one, RunSignal) else ""
                text = "A receiver of %s%s is hanging. The worker goes on without it."
                logger.warning(text, name_of(one.signal), about)
            self._current = None
            self._changed.notify_all()

    def give_up(self) -> None:
        """Drop the signals that are waiting. Log them, with those whose receivers are not done."""
        with self._changed:
            unhandled = [sending.signal for sending in self._sending.values()]
            self._sending.clear()
            while self._waiting:
                unhandled.append(self._waiting.popleft())
        if unhandled:
            _log_unhandled(unhandled)

    @property
    def _is_hanging(self) -> bool:
        sending = self._sending.get(self._current)
        return sending is not None and clock.monotonic() - sending.since > _HUNG_AFTER

    def _start_thread(self) -> None:
        self._current = threading.Thread(target=self._work, name="jobs-signals", daemon=True)
        try:
            self._current.start()
        except RuntimeError:  # Out of threads. The signals wait for the next try.
            self._current = None

    def _work(self) -> None:
        while one := self._take_next():
            try:
                if isinstance(one, AppSignal):
                    send_signal(self._client.app, one.signal, **one.arguments)
                else:
                    send_run_signals(self._client, [one])
            except BaseException as error:  # noqa: BLE001  No receiver may end this thread.
                text = "A receiver of %s failed.\n%s"
                logger.error(text, name_of(one.signal), where_raised(error))
            self._last_sent = clock.monotonic()

    def _take_next(self) -> RunSignal | AppSignal | None:
        """Wait for a signal. None means that this thread is to end."""
        thread = threading.current_thread()
        with self._changed:
            self._sending.pop(thread, None)
            self._changed.wait_for(lambda: self._waiting or self._current is not thread)
            if self._current is not thread:
                return None
            self._sending[thread] = _Sending(self._waiting.popleft(), clock.monotonic())
            return self._sending[thread].signal


def _log_unhandled(unhandled: Sequence[RunSignal | AppSignal]) -> None:
    counts = Counter(name_of(one.signal) for one in unhandled)
    runs = list(dict.fromkeys(one.run.id for one in unhandled if isinstance(one, RunSignal)))
    more = len(runs) - _MOST_RUNS_NAMED
    logger.error(
        "The worker stopped before receivers had handled %d of its signals (%s). Their runs: %s%s.",
        len(unhandled),
        ", ".join(f"{count} {name}" for name, count in counts.items()),
        ", ".join(runs[:_MOST_RUNS_NAMED]) or "none",
        f" and {more} more" if more > 0 else "",
    )


_senders: weakref.WeakKeyDictionary[SignalSender, int] = weakref.WeakKeyDictionary()
"""Each with the id of its process, so that a fork does not log its parent's signals."""


@atexit.register
def _give_up_at_exit() -> None:
    """A host may stop waiting for its worker, and a tick does not wait for a hanging receiver."""
    for sender, pid in list(_senders.items()):
        if pid == os.getpid():
            sender.give_up()
