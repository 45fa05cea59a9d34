"""What each event makes of a run. These are pure functions from a record to a record."""

import math
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from flask_jobs.lifecycle import events
from flask_jobs.model import limits
from flask_jobs.model.runs import (
    ENDED_STAGES,
    QUEUED_STAGES,
    RETRYABLE_STAGES,
    Ending,
    Outcome,
    RunRecord,
    Stage,
)

KEEP_FAILED = timedelta(days=90)
KEEP_ONCE = timedelta(days=7)
"""A run with an idempotency key is kept at least this long, since the key goes with it."""
NOT_RUN_AGAIN = "It is not run again, since its job has rerun_interrupted=False."


def decide(run: RunRecord, event: events.Event, now: float) -> RunRecord:
    """The run after the event. If the event does not apply to it, this very record."""
    stages, transition = _TABLE[type(event)]
    return transition(run, event, now) if run.stage in stages else run


def as_gathered(child: RunRecord, in_round: int) -> RunRecord:
    """The child as its parent was given it in that round of their gather, before any retry."""
    kept_in, stage, error, finished_at = child.option("gathered") or [None] * 4
    if kept_in != in_round:
        return child
    return child._replace(stage=stage, error=error, finished_at=finished_at, result=None)


def _delay(run: RunRecord, event: events.Delay, now: float) -> RunRecord:
    return _due(run, max(event.until, now), now)


def _bring_forward(run: RunRecord, event: events.BringForward, now: float) -> RunRecord:
    # A wait is not cut short. And the run no longer stands for other calls that are due later.
    if run.is_waiting:
        return run
    return _due(_without_deadline(run), now, now)._replace(fingerprint=None)


def _block(run: RunRecord, event: events.Block, now: float) -> RunRecord:
    deadline = None if _time_allowed(run) else run.deadline
    return run._replace(stage=Stage.BLOCKED.value, deadline=deadline)


def _unblock(run: RunRecord, event: events.Unblock, now: float) -> RunRecord:
    return _due(run, run.run_at if event.keeps_run_at else max(run.run_at, now), now)


def _attempt_ended(run: RunRecord, event: events.AttemptEnded, now: float) -> RunRecord:
    outcome, ended_at = event.outcome, event.at
    ending = outcome.ending
    if outcome.seconds is not None and (run.began_at or outcome.is_of_a_workflow):
        began_at = run.began_at or event.started_at
        run = run._replace(began_at=began_at, worked=run.worked + ended_at - event.started_at)
    if ending is Ending.SUCCEEDED:
        return _finished(
            run, Stage.SUCCEEDED, ended_at, result=outcome.result, started_at=event.started_at
        )
    run = run._replace(started_at=None if ending is Ending.UNSTARTED else event.started_at)
    if run.cancel_requested:
        return _finished(run, Stage.CANCELLED, ended_at, outcome.error)
    # A cancel that is no longer requested was withdrawn, by a retry of the run's parent.
    if ending in (Ending.UNSTARTED, Ending.INTERRUPTED, Ending.LOST, Ending.CANCELLED):
        return _after_interruption(run, outcome, ended_at)
    if ending is Ending.WAITING:
        return _at_wait(run, event, now)
    depth, forgiven = max(run.depth, outcome.depth), run.forgiven + outcome.is_forgiven
    run = run._replace(depth=depth, forgiven=forgiven)
    if outcome.retry_in is None:
        return _finished(run, Stage.FAILED, ended_at, outcome.error, at_step=outcome.at_step)
    return _due(run, ended_at + outcome.retry_in, ended_at)._replace(error=outcome.error)


def _after_interruption(run: RunRecord, outcome: Outcome, now: float) -> RunRecord:
    crashes = run.crashes + 1 if outcome.ending is Ending.LOST else run.crashes
    run = run._replace(crashes=crashes, worker=None)
    if run.at_most_once and outcome.ending is not Ending.UNSTARTED:
        return _finished(run, Stage.FAILED, now, f"{outcome.error} {NOT_RUN_AGAIN}")
    if run.crashes >= limits.CRASHES_BEFORE_FAILURE:
        reason = (
            f"Its worker crashed {run.crashes} times while it ran. It may be ending its own "
            "process, or running out of memory."
        )
        return _finished(run, Stage.FAILED, now, reason)
    return run._replace(stage=Stage.READY.value, attempt=run.attempt - 1)


def _at_wait(run: RunRecord, event: events.AttemptEnded, now: float) -> RunRecord:
    """Waiting uses up no attempt."""
    outcome = event.outcome
    run = run._replace(at_step=outcome.at_step, attempt=run.attempt - 1, crashes=0, error=None)
    if outcome.starts_over:
        shape, arguments = outcome.starts_over
        run = _in_a_new_round(run)._replace(shape=shape, arguments=arguments, attempt=0, forgiven=0)
    if outcome.retry_in is not None:  # It has snoozed, or starts over.
        return _due(run, event.at + outcome.retry_in, event.at)
    if event.waits_until == math.inf:
        return run._replace(stage=Stage.BLOCKED.value, run_at=now)
    return _due(run, event.waits_until or now, now)


def _wait_over(run: RunRecord, event: events.WaitOver, now: float) -> RunRecord:
    return _due(run, now, now) if run.is_waiting else run


def _cancel(run: RunRecord, event: events.Cancel, now: float) -> RunRecord:
    if run.stage == Stage.RUNNING:  # It ends when its attempt does.
        return run._replace(cancel_requested=True)
    return _finished(run, Stage.CANCELLED, now, event.reason or run.error)


def _withdraw_cancel(run: RunRecord, event: events.WithdrawCancel, now: float) -> RunRecord:
    return run._replace(cancel_requested=False) if run.cancel_requested else run


def _skip(run: RunRecord, event: events.Skip, now: float) -> RunRecord:
    return _finished(run, Stage.SKIPPED, now, event.reason)


def _give_up(run: RunRecord, event: events.GiveUp, now: float) -> RunRecord:
    return _finished(run, Stage.FAILED, now, event.error)


def _revive(run: RunRecord, event: events.Revive, now: float) -> RunRecord:
    """It gets fresh attempts and crashes, and no longer expires or has a deadline."""
    if event.gathered_in is not None:
        seen = as_gathered(run, event.gathered_in)  # A replay must give its parent the same.
        kept = [event.gathered_in, seen.stage, seen.error, seen.finished_at]
        run = run.with_options(gathered=kept)
    run = _due(_without_deadline(run), now, now)._replace(
        finished_at=None,
        kept_until=None,
        error=None,
        forgiven=run.attempt,
        depth=0,
        crashes=0,
        cancel_requested=False,
        start_by=None,
        began_at=None,
        worked=0.0,
        at_step=None,
    )
    return decide(run, events.Block(), now) if event.is_held else run


def _rewind(run: RunRecord, event: events.Rewind, now: float) -> RunRecord:
    revive = events.Revive(is_held=False, gathered_in=event.gathered_in)
    return _revive(_in_a_new_round(run)._replace(result=None), revive, now)


def _in_a_new_round(run: RunRecord) -> RunRecord:
    return run._replace(round=run.round + 1, depth=0, checkpoint=None, progress=None)


def _due(run: RunRecord, run_at: float, now: float) -> RunRecord:
    if allowed := _time_allowed(run):
        run = run._replace(deadline=max(run_at, now) + allowed.total_seconds())
    return run._replace(stage=(Stage.READY if run_at <= now else Stage.LATER).value, run_at=run_at)


def _without_deadline(run: RunRecord) -> RunRecord:
    return run.with_options(deadline=None)._replace(deadline=None)


def _time_allowed(run: RunRecord) -> timedelta | None:
    """A deadline that is a duration counts from when the run is due. It moves until that starts."""
    limit = None if run.claims else run.option("deadline")
    return limit if isinstance(limit, timedelta) else None


def _finished(
    run: RunRecord,
    stage: Stage,
    now: float,
    error: str | None = None,
    *,
    result: str | None = None,
    at_step: int | None = None,
    started_at: float | None = None,
) -> RunRecord:
    keep = run.kept_for
    if stage is Stage.FAILED:
        given = run.option("keep_failed")
        usual = max(keep or 0, KEEP_FAILED.total_seconds())
        keep = usual if given is None else given.total_seconds()
    if run.once:
        keep = max(keep or 0, KEEP_ONCE.total_seconds())
    return run._replace(
        stage=stage.value,
        finished_at=now,
        kept_until=None if keep is None else now + keep,  # None leaves that to its schedule.
        error=error,
        fingerprint=None,
        at_step=at_step,
        started_at=started_at or run.started_at,
        result=result,
    )


_Transition = Callable[[RunRecord, Any, float], RunRecord]
_TABLE: dict[type[events.Event], tuple[Collection[str], _Transition]] = {
    events.Delay: ([Stage.READY], _delay),
    events.BringForward: ([Stage.LATER], _bring_forward),
    events.Block: ([Stage.READY, Stage.LATER], _block),
    events.Unblock: ([Stage.BLOCKED], _unblock),
    events.AttemptEnded: ([Stage.RUNNING], _attempt_ended),
    events.WaitOver: ([Stage.LATER, Stage.BLOCKED], _wait_over),
    events.Cancel: ([*QUEUED_STAGES, Stage.RUNNING], _cancel),
    events.WithdrawCancel: ([Stage.RUNNING], _withdraw_cancel),
    events.Skip: (QUEUED_STAGES, _skip),
    events.GiveUp: (QUEUED_STAGES, _give_up),
    events.Revive: (RETRYABLE_STAGES, _revive),
    events.Rewind: (ENDED_STAGES, _rewind),
}
"""For each kind of event: the stages at which it applies, and what it does."""
