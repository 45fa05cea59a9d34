"""Whether, and when, a run that went wrong is tried again."""

import random

from flask_jobs.model import codec
from flask_jobs.model.errors import Fail, Retry
from flask_jobs.model.options import JobOptions
from flask_jobs.model.runs import RunRecord

DEFAULT_ATTEMPTS = 5
_FIRST_WAIT = 5
_GROWTH = 4
_LONGEST_WAIT = 3600


def seconds_to_retry(
    run: RunRecord, options: JobOptions, error: BaseException | None
) -> float | None:
    """The wait before the next attempt, or None if this was the last."""
    attempts, waits = codec.decode(run.retry) or (None, None)
    waits = waits or options.retry_in
    # A schedule's next slot is its retry, unless the job asks for more.
    tries_once = run.schedule and not (run.event or waits or isinstance(error, Retry))
    made = run.attempt - run.forgiven
    if isinstance(error, Fail):
        return None
    if made >= (attempts or options.attempts or (1 if tries_once else DEFAULT_ATTEMPTS)):
        return None
    if isinstance(error, Retry) and error.after is not None:
        return error.after.total_seconds()
    if waits:
        return float(waits[min(made, len(waits)) - 1].total_seconds())
    wait: int = min(_FIRST_WAIT * _GROWTH ** min(made - 1, 10), _LONGEST_WAIT)
    return wait * random.uniform(0.75, 1.25)
