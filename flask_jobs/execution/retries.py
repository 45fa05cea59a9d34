"""Whether and when a run or a step that has failed is tried again."""

import random
from collections.abc import Sequence
from datetime import timedelta

from flask_jobs.execution.claim import Claim
from flask_jobs.model.errors import Fail, Retry, RunFailed
from flask_jobs.model.values import codec

DEFAULT_ATTEMPTS = 5
_FIRST_WAIT = 5
_GROWTH = 4
_LONGEST_WAIT = 3600


def seconds_to_retry(
    claim: Claim,
    error: BaseException,
    made: int,
    attempts: int | None = None,
    waits: Sequence[timedelta] | None = None,
) -> float | None:
    """The wait after so many failures of a run or a step, or None if that was the last."""
    run, options = claim.run, claim.job.options
    runs_attempts, runs_waits = codec.decode(run.retry) or (None, None)
    attempts, waits = attempts or runs_attempts, waits or runs_waits
    waits = waits or options.retry_in
    # A schedule's next slot is its retry, unless the job asks for more.
    tries_once = run.schedule and not (run.event or waits or isinstance(error, Retry))
    if isinstance(error, Fail | RunFailed):  # A replay would end the same way.
        return None
    if made >= (attempts or options.attempts or (1 if tries_once else DEFAULT_ATTEMPTS)):
        return None
    if isinstance(error, Retry) and error.after is not None:
        return error.after.total_seconds()
    if waits:
        return float(waits[min(made, len(waits)) - 1].total_seconds())
    wait: int = min(_FIRST_WAIT * _GROWTH ** min(made - 1, 10), _LONGEST_WAIT)
    return wait * random.uniform(0.75, 1.25)
