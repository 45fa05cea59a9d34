"""An attempt that went wrong: its outcome, and what is logged."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from traceback import extract_tb

from flask_jobs.client.client import Client
from flask_jobs.execution import tracing
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.retries import seconds_to_retry
from flask_jobs.execution.workflows.journal import Journal, RetryingStep, WorkflowError
from flask_jobs.log import about_run, logger
from flask_jobs.masking import Masker
from flask_jobs.model.errors import Retry, StepFailed
from flask_jobs.model.masks import HIDDEN, masker_of
from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage
from flask_jobs.model.values.text import describe_error, where_raised
from flask_jobs.timing import format_duration

_FAILURES = (Ending.FAILED, Ending.TIMED_OUT)


def outcome_of_error(claim: Claim, error: BaseException, steps: Journal | None = None) -> Outcome:
    """The outcome, already logged, of an attempt that raised."""
    retry_in = seconds_to_retry(claim, error, claim.run.attempt - claim.forgiven)
    at_step, is_forgiven = None, False
    if steps and isinstance(error, RetryingStep):
        # If the step has a new name each time, its own count would never run out.
        is_forgiven = not steps.has_missed_failed_step
        retry_in = error.retry_in if is_forgiven or retry_in is not None else None
        step, cause = error.step, error.cause
        error, at_step = StepFailed(step.name, step.error or ""), step.number
        error.__cause__ = cause
    elif steps:
        for inner in _chain_of(error):
            if blamed := steps.step_that_raised(inner):
                at_step, inner.__cause__ = blamed.number, steps.causes.pop(blamed.name, None)
                break
        if isinstance(error, WorkflowError) or all(map(steps.step_that_raised, _leaves_of(error))):
            retry_in = None  # A replay would end the same way.
    if steps:
        log_caught(steps)
    if claim.client.under_test:
        claim.error = (isinstance(error, StepFailed) and error.__cause__) or error
    summary, traceback = describe_error(error, claim.masker)
    ending = claim.stopped_as or Ending.FAILED
    outcome = claim.conclude(
        ending,
        error=claim.reason_for(ending) if claim.stopped_as else summary,
        traceback=traceback,
        retry_in=retry_in if ending in _FAILURES else None,
        at_step=at_step,
        depth=steps.depth if steps else 0,
        is_forgiven=is_forgiven,
    )
    log_outcome(claim.client, outcome, error, claim.masker)
    return outcome


def log_caught(steps: Journal) -> None:
    """Log the steps that have failed for good, and that the job has gone on from."""
    claim = steps.claim
    for name, error in steps.causes.items():
        with _about(claim.client, claim.run, claim.masker):
            logger.warning(
                f"The step %r of {_escaped_job(claim.run)} (run %s) has failed. The job went on.",
                HIDDEN if claim.run.sensitive else name,
                claim.run.id,
                exc_info=None if claim.run.sensitive else error,
                extra=_extra(claim.run),
            )


def _leaves_of(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves_of(inner)]
    return [error]


def _chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and the first few that it was raised from or groups."""
    for _ in range(10):
        if error is not None:
            yield error
            is_group = isinstance(error, BaseExceptionGroup)
            error = _leaves_of(error)[0] if is_group else error.__cause__


def log_outcome(
    client: Client,
    outcome: Outcome,
    error: BaseException | None = None,
    masker: Masker | None = None,
) -> None:
    """Log an attempt that did not succeed. With no logging set up, a failure goes to stderr."""
    is_final = outcome.ending in _FAILURES and outcome.retry_in is None
    raised = error.__cause__ if isinstance(error, StepFailed) else error
    is_routine = outcome.ending is Ending.CANCELLED or isinstance(raised, Retry)

    def log(level: int) -> None:
        if logger.isEnabledFor(level):
            logger.handle(_log_record(level, outcome, error), client.app)

    with _about(client, outcome.run, masker):
        if is_final:
            with tracing.reporting(client, outcome.run, outcome.error or "", error):
                log(logging.ERROR)
        else:
            log(logging.INFO if is_routine else logging.WARNING)


def log_failures(client: Client, changed: Sequence[RunRecord]) -> None:
    """For runs that have failed with no attempt to see it, as after too many crashes."""
    for run in (run for run in changed if run.stage == Stage.FAILED):
        with _about(client, run), tracing.reporting(client, run, run.error or "", None):
            template = f"Run %s of {_escaped_job(run)} has failed: %s"
            logger.error(template, run.id, run.error, extra=_extra(run))


def _about(
    client: Client, run: RunRecord, masker: Masker | None = None
) -> AbstractContextManager[None]:
    job = client.catalog.jobs.get(run.job)
    return about_run(lambda: masker or masker_of(run, job), is_sensitive=run.sensitive)


def _log_record(level: int, outcome: Outcome, error: BaseException | None) -> logging.LogRecord:
    run, summary, trace, retry = outcome.run, outcome.error, outcome.traceback, ""
    if outcome.retry_in is not None:
        wait = timedelta(seconds=round(outcome.retry_in, 0 if outcome.retry_in > 10 else 1))
        retry = f", and is tried again in {format_duration(wait)}"
    place = _place_of(error)
    if error is not None and run.sensitive:
        summary, trace, error = f"{type(error).__name__} {HIDDEN}", where_raised(error), None
    if outcome.ending not in _FAILURES:
        trace = error = None
    info = None if error is None else (type(error), error, error.__traceback__)
    template = f"Attempt %d of {_escaped_job(run)} (run %s) ended as {outcome.ending}%s: %s"
    message = template, (run.attempt, run.id, retry, summary)
    record = logger.makeRecord(logger.name, level, *place, *message, info, extra=_extra(run))
    record.exc_text = trace and trace.rstrip()
    return record


def _place_of(error: BaseException | None) -> tuple[str, int]:
    if isinstance(error, StepFailed):
        error = error.__cause__ or error
    for place in extract_tb(error.__traceback__ if error is not None else None, limit=-1):
        return place.filename, place.lineno or 0
    return __file__, 0


def _escaped_job(run: RunRecord) -> str:
    """Error trackers group records by their template, so the job's name is part of that."""
    return run.job.replace("%", "%%")


def _extra(run: RunRecord) -> dict[str, str]:
    return {"job": run.job, "run_id": run.id}
