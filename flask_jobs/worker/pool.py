"""The runs that a worker is executing, and the limit on their number."""

from collections import Counter, deque
from collections.abc import Callable, Mapping

from flask_jobs import clock, signals
from flask_jobs.client.signals import RunSignal
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.failures import log_outcome
from flask_jobs.model.limits import CRASHES_BEFORE_ALONE
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.worker.claiming.capacity import SETTLING, Ahead, Capacity, QuickJobs
from flask_jobs.worker.executors import Tasks, Threads
from flask_jobs.worker.signal_sender import SignalSender


class Semaphore:
    """Limits the runs that a worker executes at once. Each needs one of its permits.

    A job that waits for another run lends its permit, and a slot gets a spare one if all are taken.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.claims: set[Claim] = set()
        self._on_spare: set[Claim] = set()
        """Runs of slots that began while every permit was taken."""
        self.moved_at = clock.monotonic()
        """See `WorkerRecord.moved_at`. The spare permit is left out: it would hide a stall."""

    @property
    def has_room(self) -> bool:
        return len(self.claims) < self.size

    def capacity(self, *, suspect: Claim | None, has_spare: bool, ahead: Ahead) -> Capacity:
        """`suspect` is a run of this worker that has been in two crashes, and is kept apart."""
        waiting = {claim for claim in self.claims if claim.awaited}
        busy = len(self.claims) - len(waiting)
        awaited = (
            [run for claim in waiting for run in claim.awaited.copy()] if busy < self.size else []
        )
        has_spare &= not (self._on_spare and busy > self.size)
        if suspect:
            has_settled = clock.monotonic() - suspect.claimed_at > SETTLING
            return Capacity(
                0,
                is_spare_free=has_spare and has_settled and busy <= self.size,
                awaited=awaited if suspect in waiting else (),
            )
        return Capacity(
            free=self.size - len(self.claims) if self.has_room else max(0, self.size - busy),
            ahead=Ahead() if waiting or self._on_spare else ahead,
            is_spare_free=has_spare,
            awaited=awaited,
            excluded_jobs=() if self.has_room else {claim.job.name for claim in waiting},
        )

    def add(self, claim: Claim) -> None:
        if claim.run.slot and not (self.has_room or claim.run.ahead):
            self._on_spare.add(claim)
        self.claims.add(claim)

    def remove(self, ended: list[Claim], now: float) -> None:
        """Free the permits of those that are here, and note whether anything has moved."""
        has_ended = any(claim in self.claims and claim not in self._on_spare for claim in ended)
        self.claims.difference_update(ended)
        if len(self.claims) <= self.size:
            self._on_spare.clear()
        self._on_spare.difference_update(ended)
        moments = [claim.moved_at for claim in self.claims if claim not in self._on_spare]
        self.moved_at = now if has_ended else max([self.moved_at, *moments])


ABANDON_AFTER = 5.0
"""Seconds past its timeout at which a thread or task is given up on."""
_LONGEST_ITERATION = 2.0
"""Seconds. No more of one counts towards that, since the process may have been frozen."""
_MOST_WAITING = 32
"""Jobs that may wait for other runs at once. Each keeps a thread, and maybe a connection."""


class Pool:
    """The worker's own thread calls its methods. The heartbeat reads its properties."""

    def __init__(
        self,
        threads: int,
        async_runs: int | None,
        queue_threads: Mapping[str, int],
        sender: SignalSender,
        wake: Callable[[], None],
        *,
        has_spare: bool,
    ) -> None:
        """Without `async_runs`, the runs of async jobs count against `threads`."""
        self._semaphore = Semaphore(threads)
        self._async_semaphore = Semaphore(async_runs) if async_runs else self._semaphore
        self._semaphores = list(dict.fromkeys([self._semaphore, self._async_semaphore]))
        self._queue_threads = queue_threads
        self._has_spare = has_spare
        self._signals = sender
        self._wake = wake
        self.claims: set[Claim] = set()
        """Those that have not been collected."""
        self._ended: deque[Claim] = deque()
        self._threads = Threads(threads, self._send_started, self._end)
        self._tasks = Tasks(self._send_started, self._end)
        self._quick_jobs = QuickJobs()
        self._looked_at = clock.monotonic()

    @property
    def moved_at(self) -> float:
        return min(semaphore.moved_at for semaphore in self._semaphores)

    @property
    def abandoned(self) -> int:
        return self._threads.count_abandoned() + self._tasks.count_abandoned()

    @property
    def blocked_by(self) -> str | None:
        return self._tasks.blocked_by

    @property
    def awaited(self) -> list[str]:
        """The runs that its jobs are waiting for."""
        return [run_id for claim in self.claims if claim.awaited for run_id in claim.awaited.copy()]

    def capacities(self) -> list[Capacity]:
        """How many more runs it can take under each of its limits. Empty if none."""
        suspect = next((c for c in self.claims if c.run.crashes >= CRASHES_BEFORE_ALONE), None)
        found, queue_room = [], self._queue_room()
        for semaphore in self._semaphores:
            has_threads = semaphore is self._semaphore
            capacity = semaphore.capacity(
                suspect=suspect,
                # While runs that were claimed ahead wait, there will be room in a moment.
                has_spare=self._has_spare and not (has_threads and self._threads.queued),
                ahead=self._ahead() if has_threads else Ahead(),
            )
            has_loop = semaphore is self._async_semaphore and not self._tasks.is_blocked
            found.append(
                capacity._replace(
                    is_idle=not self.claims,
                    has_threads=has_threads,
                    has_loop=has_loop,
                    queue_room=queue_room,
                )
            )
        return [c for c in found if c.size or c.is_spare_free or c.awaited]

    def note_room(self, capacities: list[Capacity]) -> None:
        """Count free permits as movement, or an idle worker would be reported as stalled."""
        for capacity in capacities:
            if capacity.free and not capacity.excluded_jobs:
                semaphore = self._semaphore if capacity.has_threads else self._async_semaphore
                semaphore.moved_at = clock.monotonic()

    def execute(self, claims: list[Claim]) -> None:
        may_wait = sum(bool(claim.awaited) for claim in self.claims) < _MOST_WAITING
        for claim in claims:
            claim.on_change, claim.may_wait = self._wake, may_wait
            self.claims.add(claim)
            if claim.job.uses_loop:
                self._async_semaphore.add(claim)
                self._tasks.execute(claim)
            else:
                self._semaphore.add(claim)
        self._threads.execute([claim for claim in claims if not claim.job.uses_loop])

    def collect(self) -> list[Claim]:
        """The claims whose attempts have ended since the last call, each with its outcome."""
        now = clock.monotonic()
        self._tasks.watch()
        self._enforce_timeouts(now)
        if self._quick_jobs.are_held_up(self._semaphore.claims, now):
            self.hand_back()
        ended = []
        while self._ended:
            if (claim := self._ended.popleft()) in self.claims:
                self.claims.remove(claim)
                self._quick_jobs.learn(claim)
                ended.append(claim)
        self._threads.forget(ended)
        for semaphore in self._semaphores:
            semaphore.remove(ended, now)
        return ended

    def hand_back(self) -> None:
        """End the claims that no thread has begun, and free their runs. Any thread may call it."""
        self._threads.hand_back()

    def end_threads(self) -> None:
        self._threads.end()

    def _queue_room(self) -> dict[str, int]:
        """A job that waits for another run has lent its permit in the queue too."""
        if not self._queue_threads:
            return {}
        used = Counter(claim.run.queue for claim in self.claims if not claim.awaited)
        return {queue: most - used[queue] for queue, most in self._queue_threads.items()}

    def _ahead(self) -> Ahead:
        """Nothing is claimed ahead while a run on an extra thread, or an async one, holds a permit.

        A pool thread is then idle, and would start a queued run beyond the limit.
        """
        held = self._semaphore.claims
        if self._threads.has_extra or any(claim.job.is_async for claim in held):
            return Ahead()
        return self._quick_jobs.ahead(held, self._semaphore.size)

    def _send_started(self, claim: Claim) -> None:
        if signals.job_started.receivers:
            self._signals.send([RunSignal(signals.job_started, claim.run)])

    def _end(self, claim: Claim, outcome: Outcome) -> None:
        """Any thread may call this. The first outcome stands."""
        claim.outcome = claim.outcome or outcome
        self._ended.append(claim)
        # While many claims are queued, the worker is left asleep, to store outcomes in batches.
        if self._threads.queued < self._semaphore.size:
            self._wake()

    def _enforce_timeouts(self, now: float) -> None:
        elapsed, self._looked_at = now - self._looked_at, now
        timed = [c for c in self.claims if (c.timeout or c.step_deadlines) and not c.outcome]
        for claim in timed:
            if claim.job.uses_loop and self._tasks.is_blocked and claim is not self._tasks.culprit:
                claim.held_up_for += elapsed
            if (overtime := claim.overtime(now) or 0) > 0:
                claim.stop(Ending.TIMED_OUT)
            of_step = now - min(claim.step_deadlines.copy(), default=now)
            seen = claim.overdue_for + min(elapsed, _LONGEST_ITERATION)
            claim.overdue_for = max(0, min(seen, max(overtime, of_step)))
            if claim.overdue_for <= ABANDON_AFTER:
                continue
            if overtime > ABANDON_AFTER:
                self._abandon(claim)
            else:
                claim.stop(Ending.TIMED_OUT, "A step timed out, and did not stop.")
                if not claim.job.options.isolated:  # Its process has just been killed.
                    self._abandon(claim, "A step")

    def _abandon(self, claim: Claim, what: str = "It") -> None:
        reason = (
            f"{what} timed out, and {ABANDON_AFTER:.0f} s later had not stopped, so its "
            f"{'task' if claim.job.uses_loop else 'thread'} was abandoned. With isolated=True such "
            "a job can be killed."
        )
        outcome = claim.conclude(Ending.TIMED_OUT, error=reason)
        self._end(claim, outcome)
        log_outcome(claim.client, outcome)
        self._threads.abandon(claim)
        self._tasks.abandon(claim)
