"""`current_run.wait` and `wait_for`. One that is not over unwinds the job, and frees its place."""

from datetime import datetime, timedelta
from typing import Any

from flask_jobs.execution.journal import Journal, Waiting
from flask_jobs.model import codec, validators
from flask_jobs.model.runs import seconds_at
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.store import steps
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import Duration


def wait(journal: Journal, branch: object, name: str, until: Duration | datetime) -> None:
    limit = validators.parse_value("until", until, validators.duration_or_moment)
    _wait_at(journal, branch, Kind.WAIT, name, limit)


def wait_for(
    journal: Journal, branch: object, topic: str, timeout: Duration | datetime | None
) -> Any:
    limit = None
    if timeout is not None:
        limit = validators.parse_value("timeout", timeout, validators.duration_or_moment)
    step = _wait_at(journal, branch, Kind.WAIT_FOR, topic, limit)
    if step.state == StepState.TIMED_OUT:
        raise journal.blame(step, TimeoutError(f"No notification {step.name!r} came in time."))
    return codec.decode(journal.result_of(step))


def _wait_at(
    journal: Journal, branch: object, kind: Kind, name: str, limit: timedelta | datetime | None
) -> StepRecord:
    """Returns the step once it has finished."""
    known, _ = journal.reach(kind, name, branch)
    if known.finished_at is not None:
        return known
    journal.require_commit(kind, known.name)

    def look(db: Transaction) -> StepRecord:
        # Read again, since this may be a repeat of a commit that seemed to fail.
        step = steps.get(db, known.run, known.number)
        step = step or known._replace(started_at=db.now, until=seconds_at(limit, db.now))
        if step.finished_at is None:
            step = _if_over(db, step)
            steps.save(db, step)
        return step

    step = journal.advance(look)
    if step.finished_at is None:
        journal.unwind(Waiting(step))
    return step


def _if_over(db: Transaction, step: StepRecord) -> StepRecord:
    unread = steps.unread(db, step.run, 1, step.name) if step.kind == Kind.WAIT_FOR else []
    # One that came after the timeout is late, also if no worker has looked until now.
    if unread and (step.until is None or unread[0].at <= max(step.until, step.started_at)):
        steps.mark_read(db, unread[0])
        return step.finished(StepState.SUCCEEDED, db.now, unread[0].value)
    if step.until is not None and step.until <= db.now:
        state = StepState.SUCCEEDED if step.kind == Kind.WAIT else StepState.TIMED_OUT
        return step.finished(state, db.now)
    return step
