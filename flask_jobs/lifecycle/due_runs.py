"""Runs whose time has come: to start, to expire, or to fail at their deadline."""

from collections.abc import Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, fan_outs, joins
from flask_jobs.lifecycle.events import GiveUp, Skip
from flask_jobs.model.runs import PAST_DEADLINE, Lane, RunRecord, Stage
from flask_jobs.store import runs

_PROMOTED_AT_A_TIME = 1000
_PROMOTE = """UPDATE flask_jobs.runs SET stage = 'ready'
    WHERE id IN (SELECT id FROM flask_jobs.runs WHERE {} FOR NO KEY UPDATE SKIP LOCKED)"""


def expire_and_promote(db: Transaction) -> list[RunRecord]:
    """Returns the runs that have expired, and those that changed with them."""
    promote(db, _PROMOTED_AT_A_TIME)
    return expire(db, fan_outs.BATCH)


def expire(db: Transaction, limit: int) -> list[RunRecord]:
    """End the queued runs that have not started, or ended, in the time that they were given."""

    def past(column: str, among: str) -> list[RunRecord]:
        first = f"ORDER BY {column} LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED"
        return runs.select(db, f"{among} AND {column} <= :now {first}", now=db.now, limit=limit)

    late = past("start_by", runs.UNSTARTED_WITH_EXPIRY)
    changed = changes.apply(db, [(run, Skip("It expired before it could start.")) for run in late])
    overdue = past("deadline", runs.QUEUED_WITH_DEADLINE)
    return changed + changes.apply(db, [(run, GiveUp(PAST_DEADLINE)) for run in overdue])


def promote(db: Transaction, limit: int) -> None:
    """Make ready the runs whose time has come."""
    condition = "stage = 'later' AND run_at <= :now ORDER BY run_at LIMIT :limit"
    db.rows(_PROMOTE.format(condition), now=db.now, limit=limit)
    db.wake_workers()


def promote_needed(db: Transaction, awaited: Sequence[str]) -> None:
    """Like `promote`, for only these runs and those that they wait for."""
    ids = joins.needed_by(db, awaited, stages=[Stage.LATER])
    condition = "id = ANY(:ids) AND unindexed(stage) = 'later' AND run_at <= :now"
    db.rows(_PROMOTE.format(condition), ids=ids, now=db.now)


def unpromoted(db: Transaction, due_by: float) -> list[Lane]:
    """The first runs that were due by then and are not ready yet, each as a lane of its own."""
    rows = db.rows(
        """SELECT '', job, queue, shape, id, key, run_at, crashes, priority FROM flask_jobs.runs
        WHERE stage = 'later' AND run_at <= :due_by ORDER BY run_at LIMIT :limit""",
        due_by=due_by,
        limit=_PROMOTED_AT_A_TIME,
    )
    return [Lane._make(row) for row in rows]


def undo_clock_step(db: Transaction, future: float) -> None:
    """Let delayed runs whose wait began after `future`, by a wrong clock, begin it now."""
    db.rows(
        """UPDATE flask_jobs.runs SET run_at = run_at - coalesce(started_at, enqueued_at) + :now,
            enqueued_at = :now, started_at = CASE WHEN started_at IS NOT NULL THEN :now END
        WHERE stage = 'later' AND run_at > :future
        AND coalesce(started_at, enqueued_at) > :future""",
        now=db.now,
        future=future,
    )
