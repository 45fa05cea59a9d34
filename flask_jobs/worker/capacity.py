"""What a worker has room for."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from flask_jobs.model.runs import RunRecord
from flask_jobs.registry.definition import Definition
from flask_jobs.worker.claim_ahead import Ahead

SETTLING = 10.0
"""Seconds after which a running attempt is unlikely to end, or to crash its worker, soon."""


class Capacity(NamedTuple):
    """How many runs a worker can take now."""

    free: int
    """Runs that could begin at once."""
    ahead: Ahead = Ahead()
    is_idle: bool = True
    """Whether the worker holds no claim at all."""
    is_spare_free: bool = False
    """Whether a slot's run may start in the spare place, should all others be taken."""
    awaited: Sequence[str] = ()
    """The runs that its jobs are waiting for, if it has room for one."""
    excluded_jobs: Collection[str] = ()
    """Jobs that are waiting for other runs. In the place that they lent, more of their runs would
    only wait too."""
    has_threads: bool = True
    """Whether it is for jobs that take a thread."""
    has_loop: bool = True
    """Whether it is for jobs that run on the event loop."""
    queue_room: Mapping[str, int] = MappingProxyType({})
    """How many more runs each queue of `JOBS_QUEUE_THREADS` may have."""

    def suits(self, job: Definition, queue: str) -> bool:
        return self.queue_room.get(queue, 1) > 0 and (
            self.has_loop if job.uses_loop else self.has_threads
        )

    def less(self, taken: Sequence[RunRecord]) -> "Capacity":
        """With the room that queues have left once these runs are taken."""
        if not self.queue_room:
            return self
        used = Counter(run.queue for run in taken)
        return self._replace(
            queue_room={q: max(0, room - used[q]) for q, room in self.queue_room.items()}
        )
