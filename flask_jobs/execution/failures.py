"""An attempt that went wrong: whether and when its run is tried again, and what is logged."""

import logging
import random
from datetime import timedelta

from flask import Flask

from flask_jobs.execution.claim import Claim
from flask_jobs.execution.journal import WorkflowError
from flask_jobs.log import logger
from flask_jobs.model import codec
from flask_jobs.model.errors import Fail, Retry, RunFailed
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.model.text import describe_error
from flask_jobs.timing import format_duration

DEFAULT_ATTEMPTS = 5
_FIRST_WAIT = 5
_GROWTH = 4
_LONGEST_WAIT = 3600


def outcome_of_error(
    claim: Claim, error: BaseException, at_step: int | None = None, *, is_final: bool = False
) -> Outcome:
    """The outcome, already logged, of an attempt that raised."""
    summary, traceback = describe_error(error)
    ending = claim.stopped_as or Ending.FAILED
    if claim.stopped_as:
        summary = claim.reason_for(claim.stopped_as)
    retry_in = None
    if ending in (Ending.FAILED, Ending.TIMED_OUT) and not is_final:
        retry_in = _seconds_to_retry(claim, error)
    outcome = claim.conclude(
        ending, error=summary, traceback=traceback, retry_in=retry_in, at_step=at_step
    )
    log_outcome(claim.client.app, outcome, error)
    return outcome


def _seconds_to_retry(claim: Claim, error: BaseException) -> float | None:
    """The wait before the next attempt, or None if this was the last."""
    run, options = claim.run, claim.job.options
    attempts, waits = codec.decode(run.retry) or (None, None)
    waits = waits or options.retry_in
    # A schedule's next slot is its retry, unless the job asks for more.
    tries_once = run.schedule and not (run.event or waits or isinstance(error, Retry))
    made = run.attempt - claim.forgiven
    if isinstance(error, Fail | RunFailed | WorkflowError):  # A replay would end the same way.
        return None
    if made >= (attempts or options.attempts or (1 if tries_once else DEFAULT_ATTEMPTS)):
        return None
    if isinstance(error, Retry) and error.after is not None:
        return error.after.total_seconds()
    if waits:
        return float(waits[min(made, len(waits)) - 1].total_seconds())
    wait: int = min(_FIRST_WAIT * _GROWTH ** min(made - 1, 10), _LONGEST_WAIT)
    return wait * random.uniform(0.75, 1.25)


def log_outcome(app: Flask | None, outcome: Outcome, error: BaseException | None = None) -> None:
    """Log an attempt that did not succeed. With no logging set up, a failure goes to stderr."""
    run = outcome.run
    text = f"Attempt {run.attempt} of {run.job} (run {run.id}) ended as {outcome.ending}"
    level = logging.INFO if outcome.ending is Ending.CANCELLED else logging.WARNING
    if outcome.retry_in is not None:
        wait = timedelta(seconds=round(outcome.retry_in, 0 if outcome.retry_in > 10 else 1))
        text += f", and is tried again in {format_duration(wait)}"
        level = logging.INFO if isinstance(error, Retry) else level
    elif outcome.ending in (Ending.FAILED, Ending.TIMED_OUT):
        level = logging.ERROR
    if logger.isEnabledFor(level):
        has_trace = error is not None and outcome.ending in (Ending.FAILED, Ending.TIMED_OUT)
        info = (
            (type(error), error, error.__traceback__) if error is not None and has_trace else None
        )
        message = ("%s: %s", (text, outcome.error))
        record = logger.makeRecord(logger.name, level, __file__, 0, *message, info)
        # Error trackers get the exception itself; formatters print the text with secrets masked.
        record.exc_text = (outcome.traceback or "").rstrip() if has_trace else None
        logger.handle(record, app)
