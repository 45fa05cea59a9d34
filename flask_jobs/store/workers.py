"""Workers, their heartbeats, and the releases of the app that they run."""

from collections.abc import Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Lane
from flask_jobs.model.values import codec
from flask_jobs.model.workers import ReleaseRecord, WorkerRecord
from flask_jobs.store import key_values

_RELEASES_KEPT = 50


def beat(db: Transaction, worker: WorkerRecord) -> bool:
    """Record that the worker is alive. False if it had no row: it is new, or was given up on."""
    known = db.rows("SELECT 1 FROM flask_jobs.workers WHERE id = :id FOR UPDATE", id=worker.id)
    started_at = worker.started_at or db.now
    db.upsert(
        "workers", WorkerRecord._fields, worker._replace(started_at=started_at, seen_at=db.now)
    )
    return bool(known)


def everyone(db: Transaction) -> list[WorkerRecord]:
    rows = db.rows(f"SELECT {', '.join(WorkerRecord._fields)} FROM flask_jobs.workers ORDER BY id")
    return [WorkerRecord._make(row) for row in rows]


def live(db: Transaction) -> list[WorkerRecord]:
    return [worker for worker in everyone(db) if worker.is_live(db.now)]


def sign_off(db: Transaction, worker: WorkerRecord) -> None:
    db.rows("DELETE FROM flask_jobs.workers WHERE id = :id", id=worker.id)
    for queue in sorted(codec.decode(worker.queues) or ()):
        key_values.put(db, f"left {queue} on {worker.host}", str(db.now), 86400)


def last_left(db: Transaction, queue: str, host: str) -> float:
    """When a worker of this queue last signed off there, as Celery's do after each task."""
    return float(key_values.get(db, f"left {queue} on {host}") or 0)


def note_left_by_tick(db: Transaction, left: Sequence[Lane]) -> None:
    """A tick could take from these lanes, and has left runs there: for lack of time, or a limit."""
    for name in sorted(lane.lane for lane in left):
        key_values.put(db, f"ticked {name}", str(db.now), 3600)


def last_left_by_tick(db: Transaction, lane: Lane) -> float:
    return float(key_values.get(db, f"ticked {lane.lane}") or 0)


def remove_if_silent(db: Transaction, worker: WorkerRecord) -> bool:
    """Give up on a worker, unless it has been heard from since `worker` was read."""
    statement = "DELETE FROM flask_jobs.workers WHERE id = :id AND seen_at = :seen_at"
    return bool(db.change(statement, id=worker.id, seen_at=worker.seen_at))


def releases(db: Transaction, ids: Sequence[str] | None = None) -> dict[str, ReleaseRecord]:
    rows = db.rows(
        f"""SELECT {", ".join(ReleaseRecord._fields)} FROM flask_jobs.releases
        {"" if ids is None else "WHERE id = ANY(:ids)"} ORDER BY born_at""",
        ids=list(ids or ()),
    )
    return {row[0]: ReleaseRecord._make(row) for row in rows}


def jobs_beside(db: Transaction, job: str, release: str | None = None) -> dict[str, JobInfo]:
    """All the jobs of this release or, if it lacks that job, of the newest that has it."""
    for ids in ([release], None) if release else (None,):
        for found in reversed(releases(db, ids).values()):
            if job in (jobs := found.job_infos()):
                return jobs
    return {}


def newest_release(db: Transaction) -> str | None:
    found: str | None = db.value("SELECT id FROM flask_jobs.releases ORDER BY born_at DESC LIMIT 1")
    return found


def add_release(db: Transaction, release: ReleaseRecord) -> None:
    """Record a release, as the newest if it is not known yet, whatever the clock says."""
    latest = db.value("SELECT max(born_at) FROM flask_jobs.releases") or 0
    row = release._replace(born_at=max(db.now, latest + 0.001), seen_at=db.now)
    if db.insert("releases", ReleaseRecord._fields, [row], or_ignore=True):
        db.rows(
            """DELETE FROM flask_jobs.releases WHERE id <> :id
            AND id NOT IN (SELECT release FROM flask_jobs.workers)
            AND id NOT IN (SELECT release FROM flask_jobs.schedules WHERE release IS NOT NULL)
            AND id NOT IN (SELECT id FROM flask_jobs.releases ORDER BY seen_at DESC LIMIT :kept)""",
            id=release.id,
            kept=_RELEASES_KEPT,
        )
    else:  # A later release may have renamed one of its schedules.
        db.update("releases", ("id", "schedules"), [(release.id, release.schedules)])


def touch_release(db: Transaction, release_id: str) -> None:
    db.update("releases", ("id", "seen_at"), [(release_id, db.now)])


def undo_clock_step(db: Transaction, future: float) -> bool:
    """Whether a release was seen after `future`, by a wrong clock. It is now taken as seen now."""
    statement = "UPDATE flask_jobs.releases SET seen_at = :now WHERE seen_at > :future"
    return bool(db.change(statement, now=db.now, future=future))
