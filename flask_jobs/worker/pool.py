"""The runs that a worker is executing, and the threads that it does so on."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from flask_jobs import signals
from flask_jobs.client.signals import RunSignal
from flask_jobs.execution import process, thread
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.failures import log_outcome
from flask_jobs.model.runs import Ending
from flask_jobs.model.transitions import CRASHES_BEFORE_ALONE
from flask_jobs.worker.claim_ahead import QuickJobs
from flask_jobs.worker.claiming import Capacity
from flask_jobs.worker.signal_sender import SignalSender

ABANDON_AFTER = 5.0
"""Seconds past its timeout at which a thread is given up on."""

_SOON = 10.0
"""A run that was claimed less than so many seconds ago is expected to end soon."""


class Pool:
    """All but `_work` and `count_abandoned` is called by the worker's own thread."""

    def __init__(self, size: int, sender: SignalSender, wake: Callable[[], None]) -> None:
        """`size` is how many runs may execute at once, whichever executor each has."""
        self._size = size
        self._signals = sender
        self._wake = wake
        self.claims: set[Claim] = set()
        """Those that have not been collected."""
        self._waiting: queue.SimpleQueue[Claim | None] = queue.SimpleQueue()
        self._ended: deque[Claim] = deque()
        self._threads: dict[threading.Thread, Claim | None] = {}
        self._abandoned: list[threading.Thread] = []
        self._quick_jobs = QuickJobs()

    def capacity(self) -> Capacity | None:
        """How many more runs the pool can take, or None if none."""
        if any(claim.run.crashes >= CRASHES_BEFORE_ALONE for claim in self.claims):
            return None
        free = max(0, self._size - len(self.claims))
        ahead = self._quick_jobs.ahead(self.claims, self._size)
        if not (free or ahead.runs):
            return None
        now = time.monotonic()
        will_soon_be_idle = all(now - claim.claimed_at < _SOON for claim in self.claims)
        return Capacity(free, ahead, not self.claims, will_soon_be_idle)

    def execute(self, claims: list[Claim]) -> None:
        """Have these executed, in order, and start any thread that is missing."""
        self.claims.update(claims)
        for claim in claims:
            self._waiting.put(claim)
        for _ in range(min(self._size, len(self.claims)) - len(self._threads)):
            self._start_thread()

    def _work(self, waiting: "queue.SimpleQueue[Claim | None]") -> None:
        me = threading.current_thread()
        while claim := waiting.get():
            self._threads[me] = claim
            if signals.job_started.receivers:
                self._signals.send([RunSignal(signals.job_started, claim.run)])
            executor = process if claim.job.options.isolated else thread
            outcome = executor.execute(claim)
            if self._threads.get(me) is not claim:
                return  # It was abandoned, and another thread has its place.
            claim.outcome = claim.outcome or outcome
            self._ended.append(claim)
            # While many claims wait, the loop is left asleep, to store outcomes in batches.
            if self._waiting.qsize() < self._size:
                self._wake()

    def collect(self) -> list[Claim]:
        """The claims whose attempts have ended since the last call, each with its outcome."""
        now = time.monotonic()
        self._enforce_timeouts(now)
        if self._quick_jobs.are_held_up(self.claims, now):
            self.hand_back()
        ended = []
        while self._ended:
            if (claim := self._ended.popleft()) in self.claims:
                self.claims.remove(claim)
                self._quick_jobs.learn(claim)
                ended.append(claim)
        return ended

    def hand_back(self) -> None:
        """End the claims that no thread has begun, so that other workers can take their runs."""
        with suppress(queue.Empty):
            while claim := self._waiting.get_nowait():
                claim.outcome = claim.conclude(Ending.UNSTARTED)
                self._ended.append(claim)

    def end_threads(self) -> None:
        """Let the threads end once they are free. Later work gets new ones."""
        for _ in self._threads:
            self._waiting.put(None)
        self._threads, self._waiting = {}, queue.SimpleQueue()

    def count_abandoned(self) -> int:
        return sum(abandoned.is_alive() for abandoned in self._abandoned)

    def _start_thread(self) -> None:
        new = threading.Thread(
            target=self._work, args=(self._waiting,), name="jobs-attempt", daemon=True
        )
        self._threads[new] = None
        try:
            new.start()
        except RuntimeError:
            del self._threads[new]
            raise

    def _enforce_timeouts(self, now: float) -> None:
        for its_thread, claim in list(self._threads.items()):
            if claim and not claim.outcome and (overtime := claim.overtime(now) or 0) > 0:
                claim.stop(Ending.TIMED_OUT)
                if overtime > ABANDON_AFTER:
                    self._abandon(its_thread, claim)

    def _abandon(self, stuck: threading.Thread, claim: Claim) -> None:
        del self._threads[stuck]
        self._abandoned = [*filter(threading.Thread.is_alive, self._abandoned), stuck]
        reason = (
            f"It timed out, and {ABANDON_AFTER:.0f} s later had not stopped, so its thread was "
            "abandoned. With isolated=True such a job can be killed."
        )
        claim.outcome = claim.conclude(Ending.TIMED_OUT, error=reason)
        log_outcome(claim.outcome)
        self._ended.append(claim)
