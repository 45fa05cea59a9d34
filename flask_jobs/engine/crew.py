"""The threads that execute a worker's attempts, and the supervision of those attempts."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from flask_jobs.engine.attempt import Attempt, log_outcome
from flask_jobs.engine.claiming import Appetite
from flask_jobs.model.runs import Ending
from flask_jobs.model.transitions import CRASHES_BEFORE_ALONE

ABANDON_AFTER = 5.0
"""Seconds past its timeout at which a thread is given up on."""

# One transaction for each run would cost more than a very short job does, so those are claimed
# ahead: as many as the threads get through in `_HORIZON` seconds.
_HORIZON = 0.025
_MOST_AHEAD = 128
_HAND_BACK_AFTER = 0.1
"""Seconds after which a run that is still waiting for a thread is left to other workers."""
_SOON = 10.0


class Crew:
    """All but `_work` is called by the worker's own thread."""

    def __init__(
        self, size: int, wake: Callable[[], None], notice: Callable[[Attempt], None]
    ) -> None:
        self._size = size
        self._wake = wake
        self._notice_start = notice
        self.active: dict[Attempt, float] = {}
        """The attempts that have not been collected, and when each was claimed."""
        self._waiting: queue.SimpleQueue[Attempt | None] = queue.SimpleQueue()
        self._ended: deque[Attempt] = deque()
        self._threads: dict[threading.Thread, Attempt | None] = {}
        self._abandoned: list[threading.Thread] = []
        self._pace: dict[str, float] = {}

    @property
    def abandoned(self) -> int:
        return sum(thread.is_alive() for thread in self._abandoned)

    def appetite(self) -> Appetite | None:
        """How much more the crew can take, or None if nothing."""
        active = self.active
        free = max(0, self._size - len(active))
        waiting = max(0, len(active) - self._size)
        seconds = _HORIZON * self._size
        if any(attempt.run.crashes >= CRASHES_BEFORE_ALONE for attempt in active):
            return None
        if not free:
            # Only while every thread is on a quick job is one of them sure to be free soon.
            paces = [self._pace.get(attempt.job.name) for attempt in active]
            if None in paces or waiting > _MOST_AHEAD // 2:
                return None
            seconds -= sum(pace or 0 for pace in paces)
        return Appetite(
            free,
            is_idle=not active,
            will_soon_be_idle=all(time.monotonic() - at < _SOON for at in active.values()),
            ahead=_MOST_AHEAD - waiting,
            seconds_ahead=seconds,
            pace=self._pace,
        )

    def take_on(self, attempts: list[Attempt]) -> None:
        self.active |= dict.fromkeys(attempts, time.monotonic())
        for attempt in attempts:
            self._waiting.put(attempt)

    def staff(self) -> None:
        """Start as many threads as there is work for."""
        for _ in range(min(self._size, len(self.active)) - len(self._threads)):
            thread = threading.Thread(
                target=self._work, args=(self._waiting,), name="jobs-attempt", daemon=True
            )
            self._threads[thread] = None
            try:
                thread.start()
            except RuntimeError:
                del self._threads[thread]
                raise

    def collect(self) -> list[Attempt]:
        """The attempts that have ended since the last call, each with its outcome."""
        self._supervise(time.monotonic())
        ended = []
        while self._ended:
            if self.active.pop(attempt := self._ended.popleft(), None):
                ended.append(attempt)
                self._learn_pace(attempt)
        return ended

    def hand_back(self) -> None:
        """End the attempts that no thread has begun."""
        with suppress(queue.Empty):
            while attempt := self._waiting.get_nowait():
                attempt.outcome = attempt.conclude(Ending.UNSTARTED)
                self._ended.append(attempt)

    def dismiss(self) -> None:
        """Let the threads end once they are free. Later work gets new ones."""
        for _ in self._threads:
            self._waiting.put(None)
        self._threads, self._waiting = {}, queue.SimpleQueue()

    def _work(self, waiting: "queue.SimpleQueue[Attempt | None]") -> None:
        me = threading.current_thread()
        while attempt := waiting.get():
            self._threads[me] = attempt
            self._notice_start(attempt)
            outcome = attempt.execute()
            if self._threads.get(me) is not attempt:
                return  # It was abandoned, and another thread has its place.
            attempt.outcome = attempt.outcome or outcome
            self._ended.append(attempt)
            if self._waiting.qsize() < self._size:
                self._wake()

    def _supervise(self, now: float) -> None:
        for thread, attempt in list(self._threads.items()):
            if attempt is None or attempt.outcome or attempt.started is None:
                continue
            if now - attempt.started > _HAND_BACK_AFTER:
                self._pace.pop(attempt.job.name, None)
            if (overtime := attempt.overtime(now)) is not None and overtime > 0:
                attempt.stop(Ending.TIMED_OUT)
                if overtime > ABANDON_AFTER:
                    self._abandon(thread, attempt)
        if not self._waiting.empty() and any(
            attempt.run.ahead and attempt.started is None and now - claimed > _HAND_BACK_AFTER
            for attempt, claimed in self.active.items()
        ):
            self.hand_back()

    def _abandon(self, thread: threading.Thread, attempt: Attempt) -> None:
        del self._threads[thread]
        self._abandoned = [*filter(threading.Thread.is_alive, self._abandoned), thread]
        reason = (
            f"It timed out, and {ABANDON_AFTER:.0f} s later had not stopped, so its thread was "
            "abandoned. With isolated=True such a job can be killed."
        )
        attempt.outcome = attempt.conclude(Ending.TIMED_OUT, error=reason)
        log_outcome(attempt.outcome)
        self._ended.append(attempt)

    def _learn_pace(self, attempt: Attempt) -> None:
        job, outcome = attempt.job, attempt.outcome
        if outcome is None or outcome.ending is not Ending.SUCCEEDED or outcome.seconds is None:
            return
        pace = 0.8 * self._pace.get(job.name, outcome.seconds) + 0.2 * outcome.seconds
        if pace < _HORIZON and job.options.rerun_interrupted and not job.options.limited:
            self._pace[job.name] = pace
        else:
            self._pace.pop(job.name, None)
