"""Storing and reading the children of a gather. Whoever writes holds the parent's lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from flask_jobs.lifecycle import dependencies, enqueuing, fan_outs, pruning, waits
from flask_jobs.lifecycle.events import Hold
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import StepRecord, StepState
from flask_jobs.store import runs, steps
from flask_jobs.store.transaction import Transaction

_MOST_NEEDED, _NEEDED_PER_LEVEL = 2000, 100


class Alike(NamedTuple):
    """Children that have the same job and options."""

    make: Callable[[Transaction], list[RunRecord]]
    after: Sequence[RunRecord]


class NameTaken(Exception):
    """An unfinished run, `args[0]`, has the name of a child."""


def add(
    db: Transaction, step: StepRecord, made: int, new: list[Alike], *, is_last: bool
) -> list[RunRecord]:
    """Store the next children of a gather that has `made` so far. This is safe to repeat.

    Unless they all come at once, they are blocked until the last are there. Returns those that
    are cancelled from the start, because a prerequisite has failed.
    """
    step = steps.get(db, step.run, step.number) or step._replace(started_at=db.now)
    if step.children > made:
        return []
    is_held = made > 0 or not is_last
    independent = [run for alike in new if not alike.after for run in alike.make(db)]
    followers = [(alike.make(db), alike.after) for alike in new if alike.after]
    stored = []
    for drafts, after in [(independent, ()), *followers]:
        children = [run._replace(parent=step.run, parent_step=step.number) for run in drafts]
        if is_held:
            children = [decide(child, Hold(1), db.now) for child in children]
        added = enqueuing.add(db, children, after)
        for child, run in zip(children, added, strict=True):
            if run.id != child.id:
                raise NameTaken(run)
        stored += added
    state = StepState.WAITING if is_last else StepState.PREPARING
    steps.save(db, step._replace(state=state.value, children=made + len(stored)))
    ended = [run for run in stored if run.finished_at]
    waits.count_children(db, ended, +1)
    if is_held and is_last:
        fan_outs.add(db, step.run, fan_outs.Action.START_CHILDREN, step.number)
    return ended


def delete_some(db: Transaction, step: StepRecord) -> bool:
    """For a gather that an earlier attempt left unfinished. True if there may be more."""
    if ids := runs.children(db, step.run, step.number, "", pruning.BATCH):
        pruning.remove(db, ids)
    else:
        fan_outs.remove_all(db, step.run, step.number)
        steps.delete(db, step.run, step.number)
    return bool(ids)


def needed_by(db: Transaction, awaited: Sequence[str], lanes: list[str]) -> list[str]:
    """These runs, and some that they wait for: prerequisites and children, at any depth.

    A child is found if it is ready in one of `lanes`, is due, or itself waits for other runs.
    """
    statement = """SELECT id FROM flask_jobs.runs AS run WHERE parent = ANY(:ids) AND (
        lane || '' = ANY(:lanes)
        OR (stage || '' = 'later' AND run_at <= :now)
        OR (stage || '' = 'blocked' AND NOT EXISTS (
            SELECT 1 FROM flask_jobs.steps AS step
            WHERE step.run = run.id AND number = run.at_step AND kind = 'wait_for')))
        LIMIT :limit"""
    found: list[str] = []
    level = list(awaited)
    while level and len(found) < _MOST_NEEDED:
        found += (ids := dependencies.with_prerequisites(db, level, _MOST_NEEDED))
        level = db.column(statement, ids=ids, lanes=lanes, now=db.now, limit=_NEEDED_PER_LEVEL)
    return found


def page(db: Transaction, step: StepRecord, after: str, limit: int) -> list[RunRecord]:
    ids = runs.children(db, step.run, step.number, after, limit)
    return runs.select(db, "id = ANY(:ids) ORDER BY id", ids=ids)
