"""The stored pauses of queues, jobs and keys."""

from collections.abc import Collection, Sequence
from typing import Any

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.pauses import Pause, Pauses, Scope

_ENDED_KEPT = 7 * 86400
_SELECT = f"SELECT {', '.join(Pause._fields)} FROM flask_jobs.pauses"
_OF_KEYS = "key <> '' AND until > :now"


def get(db: Transaction) -> Pauses:
    one_key = f"SELECT * FROM ({_SELECT} WHERE {_OF_KEYS} ORDER BY until DESC LIMIT 1) AS one"
    return Pauses(_select(db, f"key = '' UNION ALL {one_key}"), db.now)


def of_job(db: Transaction, names: Collection[str], keys: Collection[str]) -> list[Pause]:
    """The pauses of these keys of a job, where "" stands for the whole job."""
    condition = "key = ANY(:keys) AND scope = 'job' AND until > :now"
    return [pause for pause in _select(db, condition, keys=list(keys)) if pause.covers("", names)]


def of_all_keys(db: Transaction, limit: int) -> list[Pause]:
    """Those that last longest come first."""
    return _select(db, f"{_OF_KEYS} ORDER BY until DESC, name, key LIMIT :limit", limit=limit)


def everything(db: Transaction) -> list[Pause]:
    return _select(db, "true ORDER BY key, scope, name")


def add(db: Transaction, pause: Pause) -> bool:
    """Begin a pause, or make one longer. False if it has neither to do."""
    return bool(
        db.change(
            """INSERT INTO flask_jobs.pauses AS stored (scope, name, key, until, aliases)
            VALUES (:scope, :name, :key, :until, :aliases) ON CONFLICT (key, scope, name)
            DO UPDATE SET until = :until, aliases = :aliases WHERE stored.until < :until""",
            **pause._asdict(),
        )
    )


def end(db: Transaction, ended: Sequence[Pause]) -> bool:
    """False if there are none. That of a key is deleted, since the key may name a customer."""
    for pause in ended:
        db.delete("pauses", ("scope", "name", "key"), [pause[:3]])
        if not pause.key:
            add(db, pause._replace(until=db.now))
    db.wake_workers()
    return bool(ended)


def note_resumed(db: Transaction, job: str) -> None:
    """For a pause that is stored elsewhere, as a listener's is."""
    add(db, Pause(Scope.JOB.value, job, until=db.now))
    db.wake_workers()


def prune(db: Transaction) -> None:
    db.rows(
        """DELETE FROM flask_jobs.pauses
        WHERE until <= :now AND (key <> '' OR until < :long_ago)""",
        now=db.now,
        long_ago=db.now - _ENDED_KEPT,
    )


def _select(db: Transaction, condition: str, /, **values: Any) -> list[Pause]:
    return list(map(Pause._make, db.rows(f"{_SELECT} WHERE {condition}", now=db.now, **values)))
