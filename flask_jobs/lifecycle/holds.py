"""What keeps runs blocked. A queued run is blocked exactly when it has a hold.

A hold has a name, so releasing it twice does no harm. A run that is cancelled before its first
start keeps its holds, so a retry cannot drop them. Whoever removes one has locked its run.
"""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import LAST_ID


class Awaited(StrEnum):
    """The kinds of hold, and what `ref` names for each."""

    SUCCESS = "success"
    """A run that has to succeed."""
    END = "end"
    """A run that has to end, however it does: a prerequisite, or a child of a gather."""
    TOPIC = "topic"
    """That of a `wait_for` without a timeout."""
    LISTENER = "listener"
    """The schedule whose event made the run. It is paused, or its workers are away."""
    FAN_OUT = "fan-out"
    """One that is still retrying the children of a gather."""


ON_RUNS = (Awaited.SUCCESS.value, Awaited.END.value)


class Hold(NamedTuple):
    """A row of the holds table."""

    run: str
    kind: str
    ref: str


def add(db: Transaction, new: Sequence[Hold]) -> None:
    if new:
        db.insert("holds", Hold._fields, new)


def remove(db: Transaction, released: Sequence[Hold]) -> None:
    if released:
        db.delete("holds", Hold._fields, released)


def remove_all(db: Transaction, run_ids: list[str]) -> None:
    db.rows("DELETE FROM flask_jobs.holds WHERE run = ANY(:runs)", runs=run_ids)


def held(db: Transaction, run_ids: list[str]) -> set[str]:
    """Those of these runs that have a hold."""
    # From the end, since PostgreSQL would first pass over the released holds of a large gather.
    statement = """SELECT (SELECT run FROM flask_jobs.holds WHERE run = given.value
        ORDER BY kind DESC, ref DESC LIMIT 1)
    FROM unnest(CAST(:runs AS text[])) AS given (value)"""
    return set(filter(None, db.column(statement, runs=run_ids))) if run_ids else set()


def of(db: Transaction, run_id: str, limit: int) -> list[Hold]:
    statement = """SELECT run, kind, ref FROM flask_jobs.holds WHERE run = :run
        ORDER BY kind, ref LIMIT :limit"""
    return list(map(Hold._make, db.rows(statement, run=run_id, limit=limit)))


def naming(
    db: Transaction,
    kinds: Collection[str],
    refs: list[str],
    limit: int,
    between: tuple[str, str] = ("", LAST_ID),
) -> list[Hold]:
    """The holds that wait for any of these, on the runs after one id and up to another."""
    rows = db.rows(
        """SELECT run, kind, ref FROM flask_jobs.holds
        WHERE ref = ANY(:refs) AND run > :after AND run <= :last AND unindexed(kind) = ANY(:kinds)
        ORDER BY ref, run LIMIT :limit""",
        kinds=list(kinds),
        refs=refs,
        after=between[0],
        last=between[1],
        limit=limit,
    )
    return list(map(Hold._make, rows))


def listeners(db: Transaction) -> Iterator[str]:
    """The schedules that hold runs, at one index step each."""
    statement = """SELECT ref FROM flask_jobs.holds WHERE kind = 'listener' AND ref > :after
        ORDER BY ref LIMIT 1"""
    name = ""
    while name := db.value(statement, after=name):
        yield name


def count_blocked_by(db: Transaction, listener: str, cap: int) -> int:
    blocked = """SELECT 1 FROM flask_jobs.holds JOIN flask_jobs.runs ON id = run
        WHERE kind = 'listener' AND ref = :listener AND finished_at IS NULL LIMIT :cap"""
    return int(db.value(f"SELECT count(*) FROM ({blocked}) AS counted", listener=listener, cap=cap))


def block_ready_events(db: Transaction, listener: str) -> None:
    """Hold those of a listener's runs that have never started."""
    blocked = db.column(
        """UPDATE flask_jobs.runs SET stage = 'blocked'
        WHERE schedule = :listener AND kept_until IS NULL AND finished_at IS NULL
        AND unindexed(stage) = 'ready' AND event IS NOT NULL AND claims = 0 RETURNING id""",
        listener=listener,
    )
    add(db, [Hold(run_id, Awaited.LISTENER.value, listener) for run_id in blocked])
