"""The steps of runs, and their unread notifications. Whoever writes holds the run's lock."""

import functools
from collections.abc import Sequence
from typing import Any

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import Endings, Notification, StepRecord
from flask_jobs.model.values import codec
from flask_jobs.store import runs

NOT_LOADED = ""
"""Stands for a long result in a list of steps."""
_FIELDS = StepRecord._fields
_COLUMNS = ", ".join(_FIELDS)
_BRIEF = _COLUMNS.replace("result", "CASE WHEN length(result) > 2000 THEN '' ELSE result END")
_OR_UPDATE = f"""ON CONFLICT (run, number) DO UPDATE
    SET {", ".join(f"{f} = excluded.{f}" for f in _FIELDS if f not in ("run", "number"))}"""
_IF_HELD = f"""AND claims = :claims AND started_at = :claimed_at
    AND unindexed(stage) = 'running' FOR NO KEY UPDATE {_OR_UPDATE}"""
_IF_NOT_STORED_SINCE = """ON CONFLICT (run, number)
    DO UPDATE SET state = 'running', started_at = excluded.started_at
    WHERE stored.state IN ('retrying', 'interrupted') AND stored.tries = excluded.tries"""
_NOTIFICATION = Notification._fields[:-1]


def _select(db: Transaction, columns: str, condition: str, /, **values: Any) -> list[StepRecord]:
    rows = db.rows(f"SELECT {columns} FROM flask_jobs.steps WHERE {condition}", **values)
    return [StepRecord._make(row) for row in rows]


def get(db: Transaction, run_id: str, number: int) -> StepRecord | None:
    found = _select(db, _COLUMNS, "run = :run AND number = :number", run=run_id, number=number)
    return found[0] if found else None


def latest(db: Transaction, run_id: str, limit: int) -> list[StepRecord]:
    """The last steps of a run, oldest first. A long result is `NOT_LOADED`."""
    condition = "run = :run ORDER BY number DESC LIMIT :limit"
    return _select(db, _BRIEF, condition, run=run_id, limit=limit)[::-1]


def last_wait_for(db: Transaction, run_id: str, topic: str) -> StepRecord | None:
    condition = "run = :run AND kind = 'wait_for' AND name = :topic ORDER BY number DESC LIMIT 1"
    return next(iter(_select(db, _BRIEF, condition, run=run_id, topic=topic)), None)


def last_with_effect(db: Transaction, run_id: str) -> int | None:
    """The number of the last step that has finished or has made children."""
    number: int | None = db.value(
        """SELECT max(number) FROM flask_jobs.steps
        WHERE run = :run AND (kind = 'gather' OR finished_at IS NOT NULL)""",
        run=run_id,
    )
    return number


def gathers(db: Transaction, run_ids: Sequence[str]) -> list[StepRecord]:
    return _select(db, _COLUMNS, "run = ANY(:runs) AND kind = 'gather'", runs=list(run_ids))


def committing(db: Transaction, run_id: str) -> list[StepRecord]:
    return _select(db, _BRIEF, "run = :run AND state = 'committing'", run=run_id)


def save(db: Transaction, step: StepRecord) -> None:
    _insert(db, step, _OR_UPDATE)


def save_if_held(db: Transaction, step: StepRecord, run: RunRecord) -> bool:
    """`claims.holds` and `save` in one statement, since a workflow does little else."""
    return bool(_insert(db, step, _IF_HELD, claims=run.claims, claimed_at=run.started_at))


def note_running(db: Transaction, step: StepRecord) -> None:
    """Unless this try has been stored since, as it may have by the job's own thread."""
    _insert(db, step, _IF_NOT_STORED_SINCE)


def _insert(db: Transaction, step: StepRecord, ending: str, /, **values: Any) -> int:
    """Most of a step's columns are NULL, and take less time to leave out than to send."""
    given = {field: value for field, value in zip(_FIELDS, step, strict=True) if value is not None}
    return db.change(_insertion(ending, *given), **given, **values)


@functools.cache
def _insertion(ending: str, *columns: str) -> str:
    return f"""INSERT INTO flask_jobs.steps AS stored ({", ".join(columns)})
        SELECT :{", :".join(columns)} FROM flask_jobs.runs WHERE id = :run {ending}"""


def interrupt(db: Transaction, run_id: str, error: str | None) -> None:
    db.rows(
        """UPDATE flask_jobs.steps SET state = 'interrupted', error = :error, traceback = NULL
        WHERE run = :run AND state = 'running'""",
        run=run_id,
        error=error,
    )


def endings(db: Transaction, gather: StepRecord) -> Endings:
    """Of its children as they are now or, once some are pruned, as the job was told."""
    found = runs.stages_of_children(db, gather.run, gather.number)
    if gather.result and found.total() < gather.children:
        return Endings(*codec.decode(gather.result))
    return Endings.of(found)


def reopen_failed(db: Transaction, run_id: str) -> None:
    """For a retry by hand: fresh tries for each failed step, unless another has begun since."""
    db.rows(
        """UPDATE flask_jobs.steps SET state = 'retrying', tries = 0, finished_at = NULL
        WHERE run = :run AND (state IN ('retrying', 'interrupted') OR state = 'failed'
            AND last_begun >= (SELECT max(number) FROM flask_jobs.steps WHERE run = :run))""",
        run=run_id,
    )


def forget(db: Transaction, run_id: str, first: int) -> None:
    """Delete the steps from this number on. The children of those become runs like any other."""
    values = {"run": run_id, "first": first}
    _delete(db, "run = :run AND number >= :first", **values)
    db.rows(
        """UPDATE flask_jobs.runs SET parent = NULL, parent_step = NULL
        WHERE parent = :run AND parent_step + 0 >= :first""",  # Not by the index of all gathers.
        **values,
    )


def delete(db: Transaction, run_id: str, number: int) -> None:
    _delete(db, "run = :run AND number = :number", run=run_id, number=number)


def delete_all(db: Transaction, run_ids: list[str]) -> None:
    _delete(db, "run = ANY(:runs)", runs=run_ids)


def _delete(db: Transaction, condition: str, /, **values: Any) -> None:
    """Their markers are in the app's database, from which a worker deletes them later."""
    statement = f"DELETE FROM flask_jobs.steps WHERE {condition} RETURNING marker_database, marker"
    if stale := [row for row in db.rows(statement, **values) if row[0]]:
        db.insert("stale_markers", ("database", "id"), stale, or_ignore=True)


def stale_markers(db: Transaction, database: str, limit: int) -> list[str]:
    statement = "SELECT id FROM flask_jobs.stale_markers WHERE database = :database LIMIT :limit"
    return db.column(statement, database=database, limit=limit)


def forget_markers(db: Transaction, database: str, ids: list[str]) -> None:
    db.delete("stale_markers", ("database", "id"), [(database, marker) for marker in ids])


def add_notification(db: Transaction, notification: Notification) -> None:
    """Unless it is a repeat. One that was sent with `session=` keeps the time of that call."""
    receipt = notification.run, notification.topic, notification.once
    columns = ("run", "topic", "once")
    if not notification.once or db.insert("receipts", columns, [receipt], or_ignore=True):
        timed = notification._replace(at=notification.at or db.now)
        db.insert("notifications", _NOTIFICATION, [timed[:-1]])


def forget_receipts(db: Transaction, run_id: str, topics: list[str]) -> None:
    """For waits that the run comes to again, so that the same event may answer them again."""
    statement = "DELETE FROM flask_jobs.receipts WHERE run = :run AND topic = ANY(:topics)"
    db.rows(statement, run=run_id, topics=topics)


def is_repeat(db: Transaction, notification: Notification) -> bool:
    """Whether its run has had one with this topic and `once`."""
    statement = """SELECT 1 FROM flask_jobs.receipts
        WHERE run = :run AND topic = :topic AND once = :once"""
    return bool(notification.once and db.rows(statement, **notification._asdict()))


def unread(
    db: Transaction, run_id: str, limit: int, topic: str | None = None
) -> list[Notification]:
    """Oldest first within each topic."""
    rows = db.rows(
        f"""SELECT {", ".join(_NOTIFICATION)} FROM flask_jobs.notifications
        WHERE run = :run {"AND topic = :topic" if topic else ""}
        ORDER BY topic, at, id LIMIT :limit""",
        run=run_id,
        topic=topic,
        limit=limit,
    )
    return [Notification(*row) for row in rows]


def count_unread(db: Transaction, run_id: str) -> int:
    statement = "SELECT count(*) FROM flask_jobs.notifications WHERE run = :run"
    return int(db.value(statement, run=run_id))


def mark_read(db: Transaction, notification: Notification) -> None:
    statement = """DELETE FROM flask_jobs.notifications
        WHERE run = :run AND topic = :topic AND id = :id"""
    db.rows(statement, **notification._asdict())
