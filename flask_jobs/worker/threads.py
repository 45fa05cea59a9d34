"""The threads on which a worker executes runs."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from flask_jobs.execution import process, thread
from flask_jobs.execution.claim import Claim
from flask_jobs.model.runs import Ending, Outcome


class Threads:
    """Up to `size` threads take claims from a queue. A claim beyond that gets one for itself."""

    def __init__(
        self,
        size: int,
        on_start: Callable[[Claim], None],
        on_end: Callable[[Claim, Outcome], None],
    ) -> None:
        self._size = size
        self._on_start = on_start
        self._on_end = on_end
        self._queue: queue.SimpleQueue[Claim | None] = queue.SimpleQueue()
        self._pooled: set[Claim] = set()
        """The claims that went into the queue, until they are forgotten."""
        self._pool_threads: dict[threading.Thread, Claim | None] = {}
        self._extra_threads: dict[threading.Thread, Claim | None] = {}
        """Both give the claim that each thread took last. An extra one ends after one attempt."""
        self._abandoned: list[threading.Thread] = []

    @property
    def queued(self) -> int:
        return self._queue.qsize()

    @property
    def has_extra(self) -> bool:
        return bool(self._extra_threads)

    def execute(self, claims: list[Claim]) -> None:
        """Have these executed, in order, and start any thread that is missing."""
        for claim in claims:
            if len(self._pooled) < self._size or claim.run.ahead:
                self._pooled.add(claim)
                self._queue.put(claim)
            else:
                self._start_extra(claim)
        for _ in range(min(self._size, len(self._pooled)) - len(self._pool_threads)):
            self._start(self._queue, self._pool_threads)

    def forget(self, ended: list[Claim]) -> None:
        self._pooled.difference_update(ended)

    def hand_back(self) -> None:
        """End the claims that no thread has begun."""
        claims = self._queue
        with suppress(queue.Empty):
            while claim := claims.get_nowait():
                self._on_end(claim, claim.conclude(Ending.UNSTARTED))
            claims.put(None)  # That was for a thread, which is to end.

    def abandon(self, claim: Claim) -> None:
        """Give up on the claim's thread. Another takes its place."""
        self._abandoned = list(filter(threading.Thread.is_alive, self._abandoned))
        for threads in (self._pool_threads, self._extra_threads):
            for stuck in [t for t, its in list(threads.items()) if its is claim]:
                threads.pop(stuck, None)
                self._abandoned.append(stuck)

    def count_abandoned(self) -> int:
        return sum(abandoned.is_alive() for abandoned in self._abandoned)

    def end(self) -> None:
        """Let the threads end once they are free. Later work gets new ones."""
        for _ in range(len(self._pool_threads)):
            self._queue.put(None)
        self._pool_threads, self._queue = {}, queue.SimpleQueue()

    def _start_extra(self, claim: Claim) -> None:
        alone: queue.SimpleQueue[Claim | None] = queue.SimpleQueue()
        alone.put(claim)
        alone.put(None)
        try:
            self._start(alone, self._extra_threads)
        except RuntimeError:  # Out of threads.
            self._on_end(claim, claim.conclude(Ending.UNSTARTED))

    def _start(
        self,
        claims: "queue.SimpleQueue[Claim | None]",
        threads: dict[threading.Thread, Claim | None],
    ) -> None:
        def work() -> None:
            while new in threads and (claim := claims.get()):
                threads[new] = claim
                self._on_start(claim)
                executor = process if claim.job.options.isolated else thread
                self._on_end(claim, executor.execute(claim))
            threads.pop(new, None)

        new = threading.Thread(target=work, name="jobs-attempt", daemon=True)
        threads[new] = None
        try:
            new.start()
        except RuntimeError:
            del threads[new]
            raise
