"""`current_run.wait` and `wait_for`. One that is not over unwinds the job, and frees its permit."""

from datetime import datetime
from functools import partial

from flask_jobs.database.location import engines_of
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution.workflows.journal import Journal, Waiting
from flask_jobs.lifecycle import waits
from flask_jobs.log import ErrorLog
from flask_jobs.model.errors import JobsError
from flask_jobs.model.runs import seconds_at
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.values import validators
from flask_jobs.store import steps
from flask_jobs.timing import Duration

_LOOK_AGAIN_IN = 5.0
"""Seconds, while an outbox cannot be read."""
_errors = ErrorLog("Ending waits that have timed out")


def finish(journal: Journal, known: StepRecord, given: Duration | datetime | None) -> StepRecord:
    """Returns the wait once it is over. Its end is worked out only the first time."""
    if known.finished_at is not None:
        return journal.in_full(known)
    limit = None
    if not known.is_stored and (given is not None or known.kind == Kind.WAIT):
        limit = validators.parse_value(
            "until" if known.kind == Kind.WAIT else "timeout", given, validators.time_limit
        )
    journal.require_commit(known.kind, known.name)

    client, is_time_up = journal.claim.client, False

    def look(db: Transaction, may_time_out: bool) -> StepRecord:
        nonlocal is_time_up
        # Read again, since this may be a repeat of a commit that seemed to fail.
        step = steps.get(db, known.run, known.number)
        step = step or known._replace(started_at=db.now, until=seconds_at(limit, db.now))
        if step.finished_at is None:
            new = _if_over(db, step)
            is_time_up = new.state == StepState.TIMED_OUT
            step = step if is_time_up and not may_time_out else new
        return step

    step = journal.advance(partial(look, may_time_out=not engines_of(client.app)))
    if step.finished_at is None and is_time_up:
        _empty_outboxes(journal, step)
        step = journal.advance(partial(look, may_time_out=True))
    if step.finished_at is None:
        journal.unwind(Waiting(step))
    return journal.in_full(step)


def _if_over(db: Transaction, step: StepRecord) -> StepRecord:
    if step.kind == Kind.WAIT_FOR and (answer := waits.answer_to(db, step)):
        steps.mark_read(db, answer)
        return step.finished(StepState.SUCCEEDED, db.now, answer.value)
    if step.until is not None and step.until <= db.now:
        state = StepState.SUCCEEDED if step.kind == Kind.WAIT else StepState.TIMED_OUT
        return step.finished(state, db.now)
    return step


def _empty_outboxes(journal: Journal, step: StepRecord) -> None:
    """A notification that was committed in time may still be in one, if its process has died."""
    from flask_jobs.client.outbox.moving import Sweeper  # Loads SQLAlchemy.

    try:
        Sweeper.of(journal.claim.client).sweep_all()
    except JobsError as error:
        _errors.report(error)
        journal.unwind(Waiting(step, look_again_in=_LOOK_AGAIN_IN))
    _errors.clear()
