"""Claiming runs of very quick jobs before the pool has room for them.

A transaction costs more than such a job does, so one transaction claims and stores many. The price
is that a crash repeats those that had finished and were not yet stored. A crash is not counted
against a run that was claimed ahead, since it may never have begun.
"""

from collections.abc import Collection
from typing import NamedTuple

from flask_jobs.execution.claim import Claim
from flask_jobs.model.runs import Ending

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
