"""When a run that waits at a step may go on.

Whatever can end a wait first locks the run, and so does the worker that puts the run to wait.
Whichever comes second sees what the first has done, so no wake-up is lost.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from flask_jobs.lifecycle import fan_outs
from flask_jobs.lifecycle.events import Change, WaitOver
from flask_jobs.model import codec
from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.model.steps import Kind, Notification, StepRecord, StepState
from flask_jobs.store import runs, steps
from flask_jobs.store.transaction import Transaction


def is_over(db: Transaction, step: StepRecord) -> bool:
    if step.kind == Kind.GATHER:  # Children that are about to be retried still count as ended.
        return step.ended >= step.children and not fan_outs.any_of(db, [step.run])
    if step.until is not None and step.until <= db.now:
        return True
    return step.kind == Kind.WAIT_FOR and bool(steps.unread(db, step.run, 1, step.name))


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


def end_of(db: Transaction, run_id: str, number: int, *, is_notified: bool = False) -> float | None:
    """When a locked run's wait at this step ends: infinity if no time is set, None if it is over.

    Any notification ends a `wait_for`, since the code may wait for another topic by now.
    """
    step = steps.get(db, run_id, number)
    if step and not ((is_notified and step.kind == Kind.WAIT_FOR) or is_over(db, step)):
        return step.until or math.inf
    if step and step.kind == Kind.GATHER:
        progress = codec.encode([step.children, step.children], "progress")
        db.update("runs", ("id", "progress"), [(run_id, progress)])
    return None


def ended(db: Transaction, ids: Sequence[str]) -> list[Change]:
    """Lock these runs, and find those whose wait is over."""
    return [
        (run, WaitOver())
        for run in (runs.lock(db, ids) if ids else ())
        if run.is_waiting and not end_of(db, run.id, run.at_step or 0, is_notified=True)
    ]


def count_children(db: Transaction, children: Sequence[RunRecord], change: int) -> list[str]:
    """Count finished children in (+1) or out (-1). Returns the parents that have none left."""
    counts: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for child in children:
        if child.parent and child.parent_step:
            counts[child.parent, child.parent_step][child.stage] += change
    if not counts:
        return []
    # Not the whole rows, whose arguments may be large.
    statement = "SELECT 1 FROM flask_jobs.runs WHERE id = ANY(:ids) ORDER BY id FOR UPDATE"
    db.rows(statement, ids=[parent for parent, _ in counts])
    done = []
    for (parent, number), count in counts.items():
        step = steps.count_children(
            db,
            parent,
            number,
            succeeded=count[Stage.SUCCEEDED],
            failed=count[Stage.FAILED],
            cancelled=count[Stage.CANCELLED] + count[Stage.SKIPPED],
        )
        if step and step.ended >= step.children:
            done.append(parent)
    return done
