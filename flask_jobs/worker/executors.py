"""Where a worker executes runs: on its threads, or as tasks on the event loop."""

import math
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from flask_jobs import clock, shared_loop
from flask_jobs.execution import event_loop, thread
from flask_jobs.execution.claim import Claim, current_claim, executing
from flask_jobs.execution.isolation import process
from flask_jobs.log import logger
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


_UNHEALTHY_AFTER = 2.0
"""Seconds for which one job has kept the loop to itself."""
_REMIND_AFTER = 60.0


class Tasks:
    """The runs that a worker executes on the event loop, and the watch for one that blocks it."""

    def __init__(
        self, on_start: Callable[[Claim], None], on_end: Callable[[Claim, Outcome], None]
    ) -> None:
        self._on_start = on_start
        self._on_end = on_end
        self._abandoned: set[Claim] = set()
        self._logged_at: dict[str, float] = {}
        self.is_blocked = False
        self.culprit: Claim | None = None
        """The claim whose job is blocking the loop, if a job is."""
        self.blocked_by: str | None = None
        """The name that the health check reports, once the loop has been blocked for long."""

    def execute(self, claim: Claim) -> None:
        self._on_start(claim)
        try:
            future = event_loop.start(claim)
        except (RuntimeError, OSError):  # No thread or descriptor.
            self._on_end(claim, claim.conclude(Ending.UNSTARTED))
        else:
            future.add_done_callback(lambda done: self._on_end(claim, done.result()))

    def watch(self) -> None:
        """Look whether the loop is blocked. Call this at each iteration."""
        loop = shared_loop.if_started()
        if loop is None or (blocker := loop.blocker()).seconds < shared_loop.BLOCKED_AFTER:
            self.is_blocked, self.culprit, self.blocked_by = False, None, None
            return
        self.is_blocked, self.culprit = True, blocker.context.get(current_claim)
        name = self.culprit.job.name if self.culprit else "a receiver or callback"
        self.blocked_by = name if blocker.seconds >= _UNHEALTHY_AFTER else None
        if clock.monotonic() - self._logged_at.get(name, -math.inf) > _REMIND_AFTER:
            self._logged_at[name] = clock.monotonic()
            logger.warning(
                "The event loop is blocked by %s, at %s, so no other async job can go on. Await "
                "the slow call, pass it to asyncio.to_thread, or make the job a plain def.",
                name,
                loop.blocking_line(),
            )

    def abandon(self, claim: Claim) -> None:
        """Count the claim's task as abandoned, for as long as it goes on."""
        if claim.job.uses_loop:
            self._abandoned = (self._abandoned & executing) | {claim}

    def count_abandoned(self) -> int:
        return len(self._abandoned & executing)
