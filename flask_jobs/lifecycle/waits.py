"""When a run that waits at a step may go on.

Whatever can end a wait first locks the run, and so does the worker that puts the run to wait.
Whichever comes second sees what the first has done, so no wake-up is lost.
"""

import math

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import fan_outs, holds
from flask_jobs.lifecycle.events import Change, WaitOver
from flask_jobs.lifecycle.holds import Awaited, Hold
from flask_jobs.model.steps import Endings, Kind, Notification, StepRecord, StepState
from flask_jobs.model.values import codec
from flask_jobs.store import runs, steps


def begin(db: Transaction, run_id: str, number: int) -> float | None:
    """Have a locked run wait at this step. Returns until when, or None if the wait is over.

    Where no time is set, the run gets its holds, and the answer is infinity.
    """
    if (step := steps.get(db, run_id, number)) is None:
        return None
    if step.kind == Kind.GATHER:
        held = _holds_of_gather(db, step)
        if not held:
            progress = codec.encode([step.children, step.children], "progress")
            db.update("runs", ("id", "progress"), [(run_id, progress)])
            return None
    elif _is_time_up(db, step) or (step.kind == Kind.WAIT_FOR and answer_to(db, step)):
        return None
    elif step.until is not None:
        return step.until
    else:
        held = [Hold(run_id, Awaited.TOPIC.value, step.name)]
    holds.add(db, held)
    return math.inf


def woken(db: Transaction, run_id: str) -> list[Change]:
    """Lock a run that has been notified, or whose time is up, and end its `wait` or `wait_for`.

    Any notification ends a `wait_for`, since the code may wait for another topic by now.
    """
    for run in runs.lock(db, [run_id]):
        step = steps.get(db, run.id, run.at_step or 0) if run.is_waiting else None
        if step and (step.kind == Kind.WAIT_FOR or _is_time_up(db, step)):
            holds.remove_all(db, [run.id])
            return [(run, WaitOver())]
    return []


def finish_gather(db: Transaction, step: StepRecord) -> StepRecord:
    """The gather, finished with its counts if all its children have ended."""
    if step.finished_at is not None or fan_outs.retries_of(db, step.run):
        return step
    stages = runs.stages_of_children(db, step.run, step.number)
    if sum(endings := Endings.of(stages)) == stages.total():
        counts = codec.encode(list(endings), "the counts")
        step = step.finished(StepState.SUCCEEDED, db.now, counts)
    return step


def answer_to(db: Transaction, step: StepRecord) -> Notification | None:
    """What a `wait_for` returns. One that came after the timeout is left for a later wait."""
    for oldest in steps.unread(db, step.run, 1, step.name):
        if step.until is None or oldest.at <= max(step.until, step.started_at):
            return oldest
    return None


def has_run_out(db: Transaction, run_id: str, topic: str) -> bool:
    """Whether the run's latest wait for this topic has timed out, or will when it is looked at."""
    step = steps.last_wait_for(db, run_id, topic)
    if step is None or step.finished_at is not None:
        return step is not None and step.state == StepState.TIMED_OUT
    return step.until is not None and step.until < db.now and not answer_to(db, step)


def _is_time_up(db: Transaction, step: StepRecord) -> bool:
    return step.until is not None and step.until <= db.now


def _holds_of_gather(db: Transaction, step: StepRecord) -> list[Hold]:
    # Children that a fan-out is about to retry still look as if they had ended.
    if retries := fan_outs.retries_of(db, step.run):
        return [Hold(step.run, Awaited.FAN_OUT.value, fan_out) for fan_out in retries]
    unfinished = runs.unfinished_children(db, step.run, step.number)
    return [Hold(step.run, Awaited.END.value, child) for child in unfinished]
