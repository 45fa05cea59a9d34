"""What a worker has room for."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from types import MappingProxyType
from typing import NamedTuple

from flask_jobs.model.runs import Candidate, RunRecord
from flask_jobs.registry.definition import Definition
from flask_jobs.worker.claim_ahead import Ahead

SETTLING = 10.0
"""Seconds after which a running attempt is unlikely to end, or to crash its worker, soon."""
_QUICK_SHARE = 64
"""Runs that a very quick job gets in one turn, since a query costs more than such a run."""


class Capacity(NamedTuple):
    """How many runs a worker can take now."""

    free: int
    """Runs that could begin at once."""
    ahead: Ahead = Ahead()
    is_idle: bool = True
    """Whether the worker holds no claim at all."""
    is_spare_free: bool = False
    """Whether a slot's run may start in the spare permit, should all others be taken."""
    awaited: Sequence[str] = ()
    """The runs that its jobs are waiting for, if it has room for one."""
    excluded_jobs: Collection[str] = ()
    """Jobs that are waiting for other runs. With the permit that they lent, more of their runs
    would only wait too."""
    has_threads: bool = True
    """Whether it is for jobs that take a thread."""
    has_loop: bool = True
    """Whether it is for jobs that run on the event loop."""
    queue_room: Mapping[str, int] = MappingProxyType({})
    """How many more runs each queue of `JOBS_QUEUE_THREADS` may have."""

    @property
    def size(self) -> int:
        return self.free + self.ahead.runs

    def suits(self, job: Definition, queue: str) -> bool:
        return self.queue_room.get(queue, 1) > 0 and (
            self.has_loop if job.uses_loop else self.has_threads
        )

    def share_for(self, job: Definition, queue: str, rivals: int) -> int:
        """How many runs a job gets in one turn, when so many backlogs are to have one."""
        if job.name in self.ahead.jobs and queue not in self.queue_room:
            return min(self.size, max(_QUICK_SHARE, self.size // rivals))
        return min(math.ceil(self.free / rivals), self.queue_room.get(queue, self.free))

    def admit(self, candidates: list[Candidate]) -> list[Candidate]:
        """The first of them, for which it has room now or ahead.

        A crash does not count against a run that is claimed ahead. So that is done only on its
        first claim, or a run that crashes its worker would be retried for ever.
        """
        ahead = takewhile(lambda run: not run.claims, candidates[self.free :])
        return [*candidates[: self.free], *ahead]

    def after(self, taken: Sequence[RunRecord]) -> "Capacity":
        """What is left once these runs are taken from it."""
        ahead = Ahead(self.ahead.runs - max(0, len(taken) - self.free), self.ahead.jobs)
        return self.in_queues_after(taken)._replace(
            free=max(0, self.free - len(taken)), ahead=ahead
        )

    def in_queues_after(self, taken: Sequence[RunRecord]) -> "Capacity":
        """For runs that are taken from any capacity, since all share the room of a queue."""
        if not self.queue_room:
            return self
        used = Counter(run.queue for run in taken)
        return self._replace(
            queue_room={q: max(0, room - used[q]) for q, room in self.queue_room.items()}
        )
