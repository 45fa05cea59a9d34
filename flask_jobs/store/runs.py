"""Reading runs."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from flask_jobs.database.transaction import Transaction
from flask_jobs.model import limits
from flask_jobs.model.runs import AttemptRecord, MessageRecord, RunRecord, Stage
from flask_jobs.model.uniqueness import can_stand_for, once_values
from flask_jobs.store import key_values

COLUMNS = ", ".join(RunRecord._fields)
UNSTARTED_WITH_EXPIRY = "start_by IS NOT NULL AND started_at IS NULL AND finished_at IS NULL"
QUEUED_WITH_DEADLINE = (
    "deadline IS NOT NULL AND finished_at IS NULL AND unindexed(stage) <> 'running'"
)
_UNFINISHED_OF_SCHEDULE = "schedule = :schedule AND kept_until IS NULL AND finished_at IS NULL"
_MERGED_ID_LASTS = 7 * 86400
"""Seconds beyond the time at which its run would be pruned, if that ran when it was due."""


def select(db: Transaction, condition: str, /, **parameters: Any) -> list[RunRecord]:
    rows = db.rows(f"SELECT {COLUMNS} FROM flask_jobs.runs WHERE {condition}", **parameters)
    return [RunRecord._make(row) for row in rows]


def get(db: Transaction, run_id: str) -> RunRecord | None:
    return next(iter(select(db, "id = :id", id=run_id)), None)


def note_merged(db: Transaction, given_id: str, run: RunRecord) -> None:
    """The app has been given an id for a call that, when it left the outbox, `run` stood for."""
    seconds = max(0, run.run_at - db.now) + (run.kept_for or 0) + _MERGED_ID_LASTS
    key_values.put(db, _merged(given_id), run.id, seconds)


def stored_id(db: Transaction, given_id: str) -> str:
    return key_values.get(db, _merged(given_id)) or given_id


def with_stored_ids(db: Transaction, given: Sequence[RunRecord]) -> list[RunRecord]:
    merged = key_values.get_many(db, [_merged(run.id) for run in given]) if given else {}
    return [run._replace(id=merged.get(_merged(run.id), run.id)) for run in given]


def as_stored(db: Transaction, given_id: str) -> RunRecord | None:
    """Like `get`, for an id from the app: if its call was merged, the run that stands for it."""
    return get(db, given_id) or get(db, stored_id(db, given_id))


def lock(db: Transaction, ids: Sequence[str]) -> list[RunRecord]:
    """These runs, locked in the order of their ids, as by everyone who waits for several."""
    return select(db, "id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE", ids=list(ids))


def lock_briefly(db: Transaction, ids: list[str]) -> set[str]:
    """Lock these runs without loading them, and without waiting for a transaction of the app's.

    That locks only runs which calls can merge into. Those are left out while it does.
    """
    statement = "SELECT id FROM flask_jobs.runs WHERE id = ANY(:ids) {} FOR NO KEY UPDATE {}"
    locked = db.column(statement.format("AND fingerprint IS NULL ORDER BY id", ""), ids=ids)
    if len(locked) < len(ids):
        locked += db.column(statement.format("", "SKIP LOCKED"), ids=ids)
    return set(locked)


def try_to_lock_stages(db: Transaction, ids: list[str]) -> dict[str, str]:
    """The stages of these runs, which then stay. Those that others are changing are left out."""
    return _stages(db, ids, "FOR SHARE SKIP LOCKED")


def keep_from_deletion(db: Transaction, ids: list[str]) -> dict[str, str]:
    """The stages of these runs, which others may go on changing."""
    return _stages(db, ids, "FOR KEY SHARE")


def children(db: Transaction, parent: str, step: int, after: str, limit: int) -> list[str]:
    """The ids of a gather's children, in the order of their calls."""
    return db.column(
        """SELECT id FROM flask_jobs.runs WHERE parent_step = :step AND parent = :parent
        AND id > :after ORDER BY id LIMIT :limit""",
        parent=parent,
        step=step,
        after=after,
        limit=limit,
    )


def unfinished_children(db: Transaction, parent: str, step: int) -> list[str]:
    statement = """SELECT id FROM flask_jobs.runs
        WHERE parent_step = :step AND parent = :parent AND finished_at IS NULL"""
    return db.column(statement, parent=parent, step=step)


def stages_of_children(db: Transaction, parent: str, step: int) -> Counter[str]:
    statement = """SELECT stage, count(*) FROM flask_jobs.runs
        WHERE parent_step = :step AND parent = :parent GROUP BY stage"""
    return Counter(dict(db.rows(statement, parent=parent, step=step)))


def with_jobs_gathered(db: Transaction, jobs: Collection[str]) -> set[str]:
    """These jobs, those of their runs' unfinished children, and so on."""
    statement = """SELECT DISTINCT child.job FROM flask_jobs.runs AS child
        JOIN flask_jobs.runs AS above ON above.id = child.parent
        WHERE child.finished_at IS NULL AND above.job = ANY(:jobs)"""
    more = set(db.column(statement, jobs=list(jobs))).difference(jobs)
    return with_jobs_gathered(db, {*jobs, *more}) if more else set(jobs)


def parents_of(db: Transaction, ids: list[str]) -> dict[str, str]:
    """For each of these runs that is a child, the id of its parent."""
    statement = "SELECT id, parent FROM flask_jobs.runs WHERE id = ANY(:ids)"
    return {run_id: parent for run_id, parent in db.rows(statement, ids=ids) if parent}


def lock_unfinished(db: Transaction, schedule: str) -> list[RunRecord]:
    """Those of a schedule that are not an event's, or a backfill's that wait in line."""
    is_in_line = "backfill AND claims = 0 AND unindexed(stage) = 'blocked'"
    condition = f"{_UNFINISHED_OF_SCHEDULE} AND event IS NULL AND NOT ({is_in_line})"
    return select(db, f"{condition} FOR NO KEY UPDATE", schedule=schedule)


def holding_up_slots(db: Transaction, due_by: float, limit: int) -> list[RunRecord]:
    """Serial runs that have begun and not ended, although the next slot was due by then."""
    condition = "serial AND claims > 0 AND finished_at IS NULL AND next_slot <= :due_by"
    return select(db, f"{condition} ORDER BY next_slot LIMIT :limit", due_by=due_by, limit=limit)


def oldest_slot_waiting(db: Transaction, schedule: str) -> float | None:
    """Since when a live slot of the schedule has had an unfinished run."""
    statement = f"SELECT min(slot) FROM flask_jobs.runs WHERE {_UNFINISHED_OF_SCHEDULE}"
    found: float | None = db.value(f"{statement} AND NOT backfill", schedule=schedule)
    return found


def holder_of(db: Transaction, name: str) -> RunRecord | None:
    return next(iter(select(db, "name = :name AND finished_at IS NULL", name=name)), None)


def duplicate_of(db: Transaction, run: RunRecord, lock: str = "") -> RunRecord | None:
    """The run with the same `once` or, if it is `unique`, the same call that has never started.

    A `lock`, such as "FOR SHARE", keeps it from being claimed until this transaction ends.
    """
    if run.once:
        return next(iter(select(db, "once = ANY(:values)", values=once_values(run))), None)
    if run.fingerprint is None:
        return None
    found = select(db, f"fingerprint = :fingerprint {lock}", fingerprint=run.fingerprint)
    if not (found or run.stage == Stage.BLOCKED or run.option("debounce")):
        # Other calls have no fingerprint, which would cost every enqueue an index.
        similar = select(
            db,
            """id IN
            (SELECT id FROM flask_jobs.runs WHERE job = :job ORDER BY id DESC LIMIT :latest)
            AND arguments = :arguments AND claims = 0 AND schedule IS NULL AND parent IS NULL
            AND unindexed(stage) IN ('ready', 'later')""",
            job=run.job,
            latest=limits.PLAIN_CALLS_COMPARED,
            arguments=run.arguments,
        )
        if twin := next((other for other in similar if can_stand_for(other, run)), None):
            still_waiting = f"id = :id AND claims = 0 AND finished_at IS NULL {lock}"
            found = select(db, still_waiting, id=twin.id)
    return found[0]._replace(fingerprint=run.fingerprint) if found else None


def running(db: Transaction) -> list[RunRecord]:
    return select(db, "stage = 'running'")


def counts(db: Transaction, cap: int) -> dict[Stage, int]:
    """How many runs are at each stage, counted no further than `cap`."""
    counted = (
        f"""(SELECT count(*) FROM
        (SELECT 1 FROM flask_jobs.runs WHERE stage = '{stage}' LIMIT :cap) AS counted)"""
        for stage in Stage
    )
    [row] = db.rows(f"SELECT {', '.join(counted)}", cap=cap)
    return dict(zip(Stage, row, strict=True))


def attempts(db: Transaction, run_id: str, limit: int) -> list[AttemptRecord]:
    """A run's latest attempts that did not succeed, oldest first."""
    rows = db.rows(
        f"""SELECT {", ".join(AttemptRecord._fields)} FROM flask_jobs.attempts
        WHERE run = :run ORDER BY claim DESC LIMIT :limit""",
        run=run_id,
        limit=limit,
    )
    return [AttemptRecord._make(row) for row in reversed(rows)]


def messages(db: Transaction, run_id: str, number: int, limit: int) -> list[MessageRecord]:
    """A run's messages from after the one with this number."""
    rows = db.rows(
        f"""SELECT {", ".join(MessageRecord._fields)} FROM flask_jobs.messages
        WHERE run = :run AND number > :number ORDER BY number LIMIT :limit""",
        run=run_id,
        number=number,
        limit=limit,
    )
    return [MessageRecord._make(row) for row in rows]


def _stages(db: Transaction, ids: list[str], lock: str) -> dict[str, str]:
    statement = f"SELECT id, stage FROM flask_jobs.runs WHERE id = ANY(:ids) {lock}"
    return dict(db.rows(statement, ids=ids)) if ids else {}


def _merged(given_id: str) -> str:
    return f"merged {given_id}"
