"""How many runs a worker may claim."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from types import MappingProxyType
from typing import NamedTuple

from flask_jobs.execution.claim import Claim
from flask_jobs.model.runs import Candidate, Ending, RunRecord
from flask_jobs.registry.definition import Definition

# Claiming runs of very quick jobs before the pool has room for them.
#
# A transaction costs more than such a job does, so one transaction claims and stores many. The
# price is that a crash repeats those that had finished and were not yet stored. A crash is not
# counted against a run that was claimed ahead, since it may never have begun.

_QUICK = 0.001
"""Seconds. A job that takes longer on average is never claimed ahead."""
_SECONDS_FOR_EACH_BYTE = 2e-8
"""To read and rewrite a run's row. Large arguments make a job slow, whatever it does with them."""
_SECONDS_AHEAD = 0.025
"""Seconds of work that are claimed ahead for each run that the pool executes at once."""
_MOST_AHEAD = 128
_HAND_BACK_AFTER = 0.1
"""Seconds after which a run that has not begun is left to other workers."""


class Ahead(NamedTuple):
    """How many runs may be claimed ahead, and of which jobs."""

    runs: int = 0
    jobs: Collection[str] = ()


class QuickJobs:
    """Learns which jobs are quick, from the attempts of one worker."""

    def __init__(self) -> None:
        self._average: dict[str, float] = {}
        """The seconds that each job takes, as a moving average."""

    def learn(self, claim: Claim) -> None:
        job, outcome = claim.job, claim.outcome
        if outcome is None or outcome.ending is not Ending.SUCCEEDED or outcome.seconds is None:
            return
        options = job.options
        if options.rerun_interrupted and not (
            options.rate or options.limits or options.ordered or job.is_async
        ):
            seconds = max(outcome.seconds, len(claim.run.arguments) * _SECONDS_FOR_EACH_BYTE)
            self._average[job.name] = 0.8 * self._average.get(job.name, seconds) + 0.2 * seconds

    def ahead(self, held: Collection[Claim], size: int) -> Ahead:
        """What a pool of this size may claim ahead, while it holds these claims."""
        quick = {job: seconds for job, seconds in self._average.items() if seconds < _QUICK}
        if not quick:
            return Ahead()
        most = min(_MOST_AHEAD, int(_SECONDS_AHEAD * size / max(*quick.values(), 1e-6)))
        waiting = max(0, len(held) - size)
        # A full pool is sure to have room soon only while all of its runs are quick.
        if len(held) >= size and (waiting > most / 2 or any(c.job.name not in quick for c in held)):
            return Ahead()
        return Ahead(most - waiting, quick)

    def are_held_up(self, held: Collection[Claim], now: float) -> bool:
        """Whether runs that were claimed ahead have waited too long, behind one that is slow."""
        is_held_up = False
        for claim in held:
            if claim.started_at is None:
                is_held_up |= claim.run.ahead and now - claim.claimed_at > _HAND_BACK_AFTER
            elif now - claim.started_at > _HAND_BACK_AFTER and claim.outcome is None:
                self._average.pop(claim.job.name, None)
        return is_held_up


# What a worker has room for.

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
