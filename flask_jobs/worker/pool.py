"""The runs that a worker is executing, and the threads that it does so on.

The pool has a number of places. A job that waits for another run lends its place, and a slot may
have a spare one when all are taken. A run in such a place gets a thread for that attempt alone.
"""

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
from flask_jobs.worker.claim_ahead import Ahead, QuickJobs
from flask_jobs.worker.claiming import SETTLING, Capacity
from flask_jobs.worker.signal_sender import SignalSender

ABANDON_AFTER = 5.0
"""Seconds past its timeout at which a thread is given up on."""

_MOST_WAITING = 32
"""Jobs that may wait for other runs at once. Each keeps a thread, and maybe a connection."""


class Pool:
    """All but `_work` and `count_abandoned` is called by the worker's own thread."""

    def __init__(
        self, size: int, sender: SignalSender, wake: Callable[[], None], *, has_spare: bool
    ) -> None:
        """`size` is how many runs may execute at once, besides one of a slot if it `has_spare`."""
        self._size = size
        self._has_spare = has_spare
        self._on_spare: Claim | None = None
        self.moved_at = time.monotonic()
        """See `WorkerRecord.moved_at`. A slot in an extra place is no sign that others move."""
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
        waiting = {claim for claim in self.claims if claim.awaited}
        busy = self.claims - waiting
        awaited = [run for claim in waiting for run in claim.awaited.copy()]
        # While runs that were claimed ahead wait, there will be room in a moment.
        has_spare = self._has_spare and self._on_spare is None and self._waiting.empty()
        if suspect := next((c for c in self.claims if c.run.crashes >= CRASHES_BEFORE_ALONE), None):
            has_settled = time.monotonic() - suspect.claimed_at > SETTLING
            return Capacity(
                0,
                is_spare_free=has_spare and has_settled and len(busy) <= self._size,
                awaited=awaited if suspect in waiting and len(busy) < self._size else (),
            )
        own, free = self._size - len(self.claims), max(0, self._size - len(busy))
        has_extra_threads = waiting or self._on_spare or len(self._threads) > self._size
        ahead = Ahead() if has_extra_threads else self._quick_jobs.ahead(self.claims, self._size)
        if not (free or ahead.runs or has_spare):
            return None
        return Capacity(
            free=own if own > 0 else free,
            ahead=ahead,
            is_idle=not self.claims,
            is_spare_free=has_spare,
            awaited=awaited if free else (),
            shunned={claim.job.name for claim in waiting} if own <= 0 else (),
        )

    def execute(self, claims: list[Claim]) -> None:
        """Have these executed, in order, and start any thread that is missing."""
        waiting = sum(bool(claim.awaited) for claim in self.claims)
        pooled = sum(not claim.has_own_thread for claim in self.claims)
        may_wait = waiting < _MOST_WAITING
        for claim in claims:
            claim.on_wait, claim.may_wait = self._wake, may_wait
            if pooled < self._size or claim.run.ahead:
                self._waiting.put(claim)
                pooled += 1
            else:
                self._start_own_thread(claim)
            if not claim.run.ahead and len(self.claims) - waiting >= self._size:
                self._on_spare = claim
            self.claims.add(claim)
        threads = sum(
            not (claim and claim.has_own_thread) for claim in list(self._threads.values())
        )
        for _ in range(min(self._size, pooled) - threads):
            self._start_thread(self._waiting)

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
            if claim.has_own_thread:
                self._threads.pop(me, None)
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
        self._note_movement(ended, now)
        return ended

    def hand_back(self) -> None:
        """End the claims that no thread has begun, so that other workers can take their runs."""
        with suppress(queue.Empty):
            while claim := self._waiting.get_nowait():
                claim.outcome = claim.conclude(Ending.UNSTARTED)
                self._ended.append(claim)

    def end_threads(self) -> None:
        """Let the threads end once they are free. Later work gets new ones."""
        for _ in range(len(self._threads)):
            self._waiting.put(None)
        self._threads, self._waiting = {}, queue.SimpleQueue()

    def count_abandoned(self) -> int:
        return sum(abandoned.is_alive() for abandoned in self._abandoned)

    def _note_movement(self, ended: list[Claim], now: float) -> None:
        def counts(claim: Claim) -> bool:
            return not (claim.has_own_thread and claim.run.slot)

        is_crowded = len(self.claims) > self._size
        moments = [claim.moved_at for claim in self.claims if counts(claim) or not is_crowded]
        self.moved_at = now if any(map(counts, ended)) else max([self.moved_at, *moments])
        if self._on_spare not in self.claims or not is_crowded:
            self._on_spare = None

    def _start_own_thread(self, claim: Claim) -> None:
        claim.has_own_thread = True
        alone: queue.SimpleQueue[Claim | None] = queue.SimpleQueue()
        alone.put(claim)
        alone.put(None)
        try:
            self._start_thread(alone, claim)
        except RuntimeError:  # Out of threads.
            claim.outcome = claim.conclude(Ending.UNSTARTED)
            self._ended.append(claim)

    def _start_thread(
        self, waiting: "queue.SimpleQueue[Claim | None]", first: Claim | None = None
    ) -> None:
        new = threading.Thread(target=self._work, args=(waiting,), name="jobs-attempt", daemon=True)
        self._threads[new] = first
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
        self._threads.pop(stuck, None)
        self._abandoned = [*filter(threading.Thread.is_alive, self._abandoned), stuck]
        reason = (
            f"It timed out, and {ABANDON_AFTER:.0f} s later had not stopped, so its thread was "
            "abandoned. With isolated=True such a job can be killed."
        )
        claim.outcome = claim.conclude(Ending.TIMED_OUT, error=reason)
        log_outcome(claim.client.app, claim.outcome)
        self._ended.append(claim)
