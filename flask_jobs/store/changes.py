"""Saving a run's move to another stage, with all that follows from it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from flask_jobs.model.runs import QUEUED_STAGES, RunRecord, Stage
from flask_jobs.model.transitions import finished, retried, waiting_stage
from flask_jobs.store import runs, stats
from flask_jobs.store.enqueuing import not_after
from flask_jobs.store.transaction import Row, Transaction

RETRYABLE = (Stage.FAILED, Stage.CANCELLED, Stage.SKIPPED)

_MOVING = (
    *("id", "stage", "run_at", "started_at", "finished_at", "expires_at", "result", "error"),
    *("attempt", "forgiven", "crashes", "worker", "cancel_requested", "fingerprint", "waiting_for"),
)
_moving = attrgetter(*_MOVING)


def save(db: Transaction, changed: list[RunRecord]) -> list[RunRecord]:
    """Write runs that the caller has locked. Returns them, and the runs cancelled with them."""
    saved: list[RunRecord] = []
    while changed:
        db.update("runs", _MOVING, list(map(_moving, changed)))
        saved += changed
        parents = {run.id: run.stage for run in changed if run.followed and run.finished_at}
        changed = _release_children(db, parents) if parents else []
        if changed:
            db.wake_workers()
    if ended := [run.stage for run in saved if run.finished_at]:
        stats.add(db, ended)
    return saved


def _release_children(db: Transaction, ended: dict[str, str]) -> list[RunRecord]:
    """The runs that waited for these, as they must now be saved."""
    parents_of = defaultdict(list)
    for parent, child in _take_links(db, ended):
        parents_of[child].append(parent)
    changed = []
    for child in runs.lock(db, list(parents_of)):
        if child.stage != Stage.BLOCKED:
            continue
        parents = parents_of[child.id]
        if lost := next((parent for parent in parents if ended[parent] != Stage.SUCCEEDED), None):
            changed.append(finished(child, Stage.CANCELLED, db.now, not_after(lost, ended[lost])))
        elif left := child.waiting_for - len(parents):
            changed.append(child._replace(waiting_for=left))
        else:
            run_at = max(child.run_at, db.now)
            stage = waiting_stage(run_at, db.now)
            changed.append(child._replace(stage=stage, run_at=run_at, waiting_for=0))
    return changed


def _take_links(db: Transaction, ended: dict[str, str]) -> list[Row]:
    """Their links to children. Only success removes one, so a retried pair keeps its order."""
    links = "FROM flask_jobs.dependencies WHERE parent = ANY(:ids)"
    found = []
    if succeeded := [parent for parent, stage in ended.items() if stage == Stage.SUCCEEDED]:
        found += db.rows(f"DELETE {links} RETURNING parent, child", ids=succeeded)
    if others := [parent for parent, stage in ended.items() if stage != Stage.SUCCEEDED]:
        found += db.rows(f"SELECT parent, child {links}", ids=others)
    return found


def parents_of(db: Transaction, run_id: str, limit: int) -> list[str]:
    """The runs that this one still waits for."""
    statement = "SELECT parent FROM flask_jobs.dependencies WHERE child = :id LIMIT :limit"
    return db.column(statement, id=run_id, limit=limit)


def with_ancestors(db: Transaction, ids: Sequence[str], limit: int) -> list[str]:
    """These runs, and up to `limit` that they still wait for, directly or through others."""
    statement = """WITH RECURSIVE above (id) AS (
        SELECT parent FROM flask_jobs.dependencies WHERE child = ANY(:ids)
        UNION SELECT parent FROM above JOIN flask_jobs.dependencies ON child = above.id
    ) SELECT id FROM above LIMIT :limit"""
    return [*ids, *db.column(statement, ids=list(ids), limit=limit)]


def cancel(db: Transaction, ids: Sequence[str]) -> list[RunRecord]:
    """Cancel those that wait, and ask those that run to stop."""
    changed = []
    for run in runs.lock(db, ids):
        if run.stage in QUEUED_STAGES:
            changed.append(finished(run, Stage.CANCELLED, db.now, run.error))
        elif run.stage == Stage.RUNNING:
            changed.append(run._replace(cancel_requested=True))
    db.wake_workers()
    return save(db, changed)


def retry(db: Transaction, ids: Sequence[str]) -> list[RunRecord]:
    """Queue again those that did not succeed, unless their name is now another run's.

    A run that waits for a later time is brought forward. One that follows others waits again,
    also for those that have failed and may yet be retried.
    """
    found = runs.lock(db, ids)
    for schedule in sorted({run.schedule for run in found if run.schedule and run.serial}):
        runs.lock_unfinished(db, schedule)  # Lets a claim that is under way be seen first.
    changed = []
    names = set()
    for run in found:
        if run.stage == Stage.LATER:
            changed.append(run._replace(stage=Stage.READY.value, run_at=db.now, fingerprint=None))
        elif run.stage in RETRYABLE:
            if run.name and (run.name in names or runs.holder_of(db, run.name)):
                continue
            names.add(run.name)
            changed.append(retried(run, db.now))
    db.wake_workers()
    return save(db, _behind_their_parents(db, changed))


def discarded_parent(db: Transaction, run_id: str) -> str | None:
    """A run that this one is to start after, which never succeeded and has been deleted."""
    return next((parent for parent, _, exists in _links(db, [run_id]) if not exists), None)


def _behind_their_parents(db: Transaction, queued: list[RunRecord]) -> list[RunRecord]:
    """Block those that have a parent which has not succeeded. Leave out those that never could."""
    links = _links(db, [run.id for run in queued])
    waiting_for = Counter(child for _, child, _ in links)
    orphans = {child for _, child, exists in links if not exists}
    return [
        run._replace(stage=Stage.BLOCKED.value, waiting_for=waiting_for[run.id])
        if waiting_for[run.id]
        else run
        for run in queued
        if run.id not in orphans
    ]


def _links(db: Transaction, ids: list[str]) -> list[Row]:
    """The parents that these runs still need, each with its child and whether it exists."""
    return db.rows(
        """SELECT link.parent, child, EXISTS (SELECT 1 FROM flask_jobs.runs WHERE id = link.parent)
        FROM flask_jobs.dependencies AS link WHERE child = ANY(:ids)""",
        ids=ids,
    )


def promote(db: Transaction, limit: int) -> None:
    """Make ready the runs whose time has come."""
    db.rows(
        """UPDATE flask_jobs.runs SET stage = 'ready' WHERE id IN (
            SELECT id FROM flask_jobs.runs WHERE stage = 'later' AND run_at <= :now
            ORDER BY run_at LIMIT :limit FOR UPDATE SKIP LOCKED)""",
        now=db.now,
        limit=limit,
    )
    db.wake_workers()


def bring_back(db: Transaction, future: float) -> None:
    """Let delayed runs whose wait began after `future`, by a wrong clock, begin it now."""
    db.rows(
        """UPDATE flask_jobs.runs SET run_at = run_at - coalesce(started_at, enqueued_at) + :now,
            enqueued_at = :now, started_at = started_at * 0 + :now
        WHERE stage = 'later' AND run_at > :future
        AND coalesce(started_at, enqueued_at) > :future""",
        now=db.now,
        future=future,
    )
