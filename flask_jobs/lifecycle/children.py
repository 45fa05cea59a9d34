"""Storing the children of a gather. The caller holds the parent's lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import enqueuing
from flask_jobs.lifecycle.holds import Hold
from flask_jobs.lifecycle.joins import Prerequisites
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import StepRecord
from flask_jobs.store import runs, steps


class Alike(NamedTuple):
    """Children that have the same job and options."""

    make: Callable[[Transaction], list[RunRecord]]
    after: Sequence[RunRecord]


class NameTaken(Exception):
    """An unfinished run, `args[0]`, has the name of a child."""


def add(db: Transaction, step: StepRecord, new: list[Alike]) -> list[RunRecord]:
    """Store a gather with all its children, and return those. This is safe to repeat."""
    if steps.get(db, step.run, step.number):
        return []
    prerequisites = Prerequisites(db, [run for alike in new for run in alike.after])
    children: list[RunRecord] = []
    held: list[Hold] = []
    for alike in new:
        made = [run._replace(parent=step.run, parent_step=step.number) for run in alike.make(db)]
        made, its_holds = prerequisites.hold(made, alike.after)
        children += made
        held += its_holds
    _insert(db, step, children)
    enqueuing.complete(db, children, held)
    steps.save(db, step._replace(started_at=db.now, children=len(children)))
    return children


def _insert(db: Transaction, step: StepRecord, children: list[RunRecord]) -> None:
    left = children
    # A run that had a child's name may have finished since the insert: then try again.
    while enqueuing.insert(db, left, or_ignore=True) < len(left):
        stored = set(runs.children(db, step.run, step.number, "", len(children)))
        left = [child for child in left if child.id not in stored]
        if holder := runs.holder_of(db, left[0].name or ""):
            raise NameTaken(holder)
