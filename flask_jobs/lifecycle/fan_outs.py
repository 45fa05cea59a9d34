"""What a change to one run still has to do to others, when they are too many for one transaction.

The row is stored with the change. Whoever made it, or any worker, then works through the others in
short batches: see `fan_out_batches`.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import LAST_ID, new_id

BATCH = 20
"""Runs that are loaded at a time. Each may have a MiB of arguments."""


class Action(StrEnum):
    SETTLE_FOLLOWERS = "settle followers"
    CANCEL_CHILDREN = "cancel children"
    RETRY_CHILDREN = "retry children"
    WAKE = "wake"
    """Look whether the run's wait is over."""


class FanOut(NamedTuple):
    id: str
    run: str
    action: str
    step: int
    """The gather whose children it is about."""
    done_up_to: str
    last: str
    """These two are ids. It goes through the runs after the first, and up to the second."""
    added_at: float
    moved_at: float


_IS_THIS_ONE = "run = :run AND id = :id"


def add(
    db: Transaction, run_ids: list[str], action: Action, step: int = 0, among: Sequence[str] = ()
) -> None:
    """With `among`, it is only about the range of those ids."""
    bounds = (min(among)[:-1], max(among)) if among else ("", LAST_ID)
    rows = [FanOut(new_id(), run, action.value, step, *bounds, db.now, db.now) for run in run_ids]
    if rows:
        db.insert("fan_outs", FanOut._fields, rows)
        db.wake_workers()


def lock_next(db: Transaction) -> FanOut | None:
    """Runs take turns, and the fan-outs of one run go in order."""
    rows = db.rows(
        f"""SELECT {", ".join(FanOut._fields)} FROM flask_jobs.fan_outs AS this WHERE NOT EXISTS (
            SELECT 1 FROM flask_jobs.fan_outs
            WHERE run = this.run AND (added_at, id) < (this.added_at, this.id))
        ORDER BY moved_at LIMIT 1 FOR UPDATE SKIP LOCKED"""
    )
    return FanOut._make(rows[0]) if rows else None


def advance(db: Transaction, fan_out: FanOut, done_up_to: str) -> None:
    db.rows(
        f"""UPDATE flask_jobs.fan_outs SET done_up_to = :done_up_to, moved_at = :moved_at
        WHERE {_IS_THIS_ONE}""",
        **fan_out._replace(done_up_to=done_up_to, moved_at=db.now)._asdict(),
    )


def remove(db: Transaction, fan_out: FanOut) -> None:
    db.rows(f"DELETE FROM flask_jobs.fan_outs WHERE {_IS_THIS_ONE}", **fan_out._asdict())


def owners_among(db: Transaction, run_ids: list[str]) -> list[str]:
    """Those of these runs that have a fan-out."""
    statement = "SELECT DISTINCT run FROM flask_jobs.fan_outs WHERE run = ANY(:runs)"
    return db.column(statement, runs=run_ids)


def retries_of(db: Transaction, run_id: str) -> list[str]:
    """The ids of the fan-outs that have children of this run to retry."""
    statement = "SELECT id FROM flask_jobs.fan_outs WHERE run = :run AND action = :action"
    return db.column(statement, run=run_id, action=Action.RETRY_CHILDREN.value)


def any_left_since(db: Transaction, at: float) -> bool:
    return bool(db.rows("SELECT 1 FROM flask_jobs.fan_outs WHERE moved_at < :at LIMIT 1", at=at))
