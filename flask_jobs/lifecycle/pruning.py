"""Removing finished runs, always in short batches."""

from collections.abc import Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.store import steps

BATCH = 500
_LOOK_AGAIN_AFTER = 86400
# A run that was retried may be waiting for one that has failed.
_IS_FOLLOWED = """EXISTS (
    SELECT 1 FROM flask_jobs.holds AS hold
    JOIN flask_jobs.runs AS follower ON follower.id = hold.run
    WHERE hold.ref = run.id AND follower.finished_at IS NULL)"""
# A parent that has failed may be retried, and then reads all of its children again.
_IS_GATHERED = """parent IS NOT NULL AND EXISTS (
    SELECT 1 FROM flask_jobs.runs AS above
    WHERE above.id = run.parent AND above.stage <> 'succeeded')"""
_IS_SUBJECT = """EXISTS (
    SELECT 1 FROM flask_jobs.subjects AS link
    JOIN flask_jobs.runs AS listener ON listener.id = link.run
    WHERE link.subject = run.id AND listener.finished_at IS NULL)"""
# Without it, a plain retry of its subject would no longer be refused.
_MAY_HAVE_UNDONE = """event IS NOT NULL AND claims > 0 AND EXISTS (
    SELECT 1 FROM flask_jobs.subjects AS link
    JOIN flask_jobs.runs AS ended ON ended.id = link.subject
    WHERE link.run = run.id AND may_undo AND NOT is_outdated AND ended.stage <> 'succeeded'
    AND EXISTS (SELECT 1 FROM flask_jobs.steps AS step WHERE step.run = link.subject))"""
_TABLES_BY_RUN = ("attempts", "messages", "holds", "notifications", "receipts", "subjects")


def delete(db: Transaction, ids: Sequence[str]) -> list[str]:
    """Delete those that are finished and no longer needed, and return their ids."""
    # By a statement of its own, so that the next sees a follower whose commit this has waited for.
    db.rows("SELECT 1 FROM flask_jobs.runs WHERE id = ANY(:ids) ORDER BY id FOR UPDATE", ids=[*ids])
    deleted = db.column(
        f"""DELETE FROM flask_jobs.runs AS run WHERE id = ANY(:ids) AND finished_at IS NOT NULL
        AND NOT ({_IS_FOLLOWED}) AND NOT ({_IS_GATHERED})
        AND NOT ({_IS_SUBJECT}) AND NOT ({_MAY_HAVE_UNDONE}) AND NOT EXISTS
        (SELECT 1 FROM flask_jobs.fan_outs AS fan_out WHERE fan_out.run = run.id) RETURNING id""",
        ids=list(ids),
    )
    if not deleted:
        return []
    for table in _TABLES_BY_RUN:
        db.rows(f"DELETE FROM flask_jobs.{table} WHERE run = ANY(:ids)", ids=deleted)
    steps.delete_all(db, deleted)
    left = list(set(ids).difference(deleted))  # Those that went may have been their parents.
    return deleted + (delete(db, left) if left else [])


def delete_expired(db: Transaction) -> bool:
    """Delete a batch of runs that are past their time. True if there may be more."""
    rows = db.rows(
        """SELECT id, message_count
            + coalesce((SELECT max(number) FROM flask_jobs.steps WHERE run = runs.id), 0)
        FROM flask_jobs.runs AS runs WHERE kept_until <= :now
        ORDER BY kept_until LIMIT :limit FOR UPDATE SKIP LOCKED""",
        now=db.now,
        limit=BATCH,
    )
    ids, other_rows = [], 0
    for run_id, messages_and_steps in rows:
        ids.append(run_id)
        other_rows += messages_and_steps
        if other_rows > 20 * BATCH:  # Deleting more at once would hold up other writers.
            break
    if ids and len(delete(db, ids)) < len(ids):
        statement = "UPDATE flask_jobs.runs SET kept_until = :later WHERE id = ANY(:ids)"
        db.rows(statement, ids=ids, later=db.now + _LOOK_AGAIN_AFTER)
    return len(ids) == BATCH or len(ids) < len(rows)


def expire_beyond(db: Transaction, schedule: str, keep_last: int) -> int:
    """Mark a batch of a schedule's runs that ended longest ago as past their time, and count them.

    Failed runs have a time of their own, and are neither counted nor marked.
    """
    return db.change(
        """UPDATE flask_jobs.runs SET kept_until = :now
        WHERE finished_at IS NOT NULL AND id IN (
            SELECT id FROM flask_jobs.runs
            WHERE schedule = :schedule AND kept_until IS NULL AND finished_at IS NOT NULL
            ORDER BY finished_at DESC, id DESC LIMIT :limit OFFSET :keep_last)""",
        now=db.now,
        schedule=schedule,
        keep_last=keep_last,
        limit=BATCH,
    )


def expire_by_age(db: Transaction, schedule: str, keep: float) -> None:
    """Let the runs of a deleted schedule age like any others."""
    db.rows(
        """UPDATE flask_jobs.runs SET kept_for = :keep, kept_until = finished_at + :keep
        WHERE schedule = :schedule AND kept_until IS NULL""",
        schedule=schedule,
        keep=keep,
    )
