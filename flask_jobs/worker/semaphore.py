"""Limits the runs that a worker executes at once. Each needs one of its permits.

A job that waits for another run lends its permit, and a slot gets a spare one if all are taken.
"""

from flask_jobs import clock
from flask_jobs.execution.claim import Claim
from flask_jobs.worker.capacity import SETTLING, Capacity
from flask_jobs.worker.claim_ahead import Ahead


class Semaphore:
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
