"""The runs that a worker executes on the event loop, and the watch for one that blocks it."""

import math
from collections.abc import Callable

from flask_jobs import clock, shared_loop
from flask_jobs.execution import event_loop
from flask_jobs.execution.claim import Claim, current_claim, executing
from flask_jobs.log import logger
from flask_jobs.model.runs import Ending, Outcome

_UNHEALTHY_AFTER = 2.0
"""Seconds for which one job has kept the loop to itself."""
_REMIND_AFTER = 60.0


class Tasks:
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
