"""What an operator has paused, for all workers."""

from collections.abc import Collection
from typing import NamedTuple


class Pauses(NamedTuple):
    queues: frozenset[str] = frozenset()
    jobs: frozenset[str] = frozenset()
    everything: bool = False
    resumed_at: float = 0.0
    """When a pause last ended. Waiting before then does not count as a stall."""

    def holding(self, queue: str, job_names: Collection[str]) -> str | None:
        """The pause that keeps such runs from starting, in words."""
        if self.everything:
            return "All queues are paused."
        if queue in self.queues:
            return f"The queue {queue!r} is paused."
        job = next((name for name in job_names if name in self.jobs), None)
        return f"The job {job!r} is paused." if job else None

    def describe(self) -> list[str]:
        return [
            *(["all queues"] if self.everything else []),
            *(f"the queue {queue!r}" for queue in sorted(self.queues)),
            *(f"the job {job!r}" for job in sorted(self.jobs)),
        ]
