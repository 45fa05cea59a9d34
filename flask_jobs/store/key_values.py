"""Small named values that every process sees: the mode switch, server starts, receipts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flask_jobs.database.transaction import Row, Transaction
from flask_jobs.model.values import codec

MODE = "mode"
TICKED = "ticked"
"""Present while an outside cron has lately been driving the jobs."""


def get(db: Transaction, name: str) -> str | None:
    value: str | None = db.value("SELECT value FROM flask_jobs.marks WHERE name = :name", name=name)
    return value


def get_many(db: Transaction, names: list[str]) -> dict[str, str]:
    rows = db.rows("SELECT name, value FROM flask_jobs.marks WHERE name = ANY(:names)", names=names)
    return {row[0]: row[1] for row in rows}


def put(db: Transaction, name: str, value: str, seconds: float | None = None) -> None:
    expires_at = seconds and db.now + seconds
    put_rows(db, [(name, value, expires_at)])


def put_rows(db: Transaction, rows: Sequence[Row]) -> None:
    for row in rows:
        db.upsert("marks", ("name", "value", "expires_at"), row)


def about_access(db: Transaction) -> list[Row]:
    """The rows that say which tokens, sign-in links and visits of `admin.tokens` are valid."""
    return db.rows(
        """SELECT name, value, expires_at FROM flask_jobs.marks
        WHERE name LIKE '% token' OR name LIKE 'admin-%'"""
    )


def remove(db: Transaction, name: str) -> None:
    db.rows("DELETE FROM flask_jobs.marks WHERE name = :name", name=name)


def switch_mode(db: Transaction, mode: str | None) -> None:
    if mode:
        put(db, MODE, mode)
    else:
        remove(db, MODE)
    db.wake_workers()


def take(db: Transaction, name: str, seconds: float) -> bool:
    """True for the first caller, in any process, and false for all others for `seconds`."""
    return bool(
        db.change(
            """INSERT INTO flask_jobs.marks AS mark (name, value, expires_at)
            VALUES (:name, '', :until)
            ON CONFLICT (name) DO UPDATE SET value = '', expires_at = :until
            WHERE mark.expires_at <= :now OR mark.expires_at > :until + :seconds""",
            name=name,
            now=db.now,
            seconds=seconds,
            until=db.now + seconds,
        )
    )


def expire_in(db: Transaction, names: Sequence[str], seconds: float) -> None:
    db.update("marks", ("name", "expires_at"), [(name, db.now + seconds) for name in names])


def prune(db: Transaction) -> None:
    db.rows("DELETE FROM flask_jobs.marks WHERE expires_at < :now", now=db.now)


# The duties that workers cannot do, such as pruning, for the health check.

_KEY = "failing duties"
_REMEMBERED = 150
"""Seconds after its last failure. A tick tries only once a minute."""


class Failing(NamedTuple):
    duty: str
    release: str
    """Another app that shares the database has other outboxes, so its success says nothing."""
    error: str
    since: float
    last_at: float


def failing_duties(db: Transaction) -> list[Failing]:
    stored = map(Failing._make, codec.decode(get(db, _KEY)) or ())
    return [failing for failing in stored if abs(db.now - failing.last_at) < _REMEMBERED]


def note_duty(db: Transaction, release: str, errors: Mapping[str, str | None]) -> None:
    """`errors` has the duties that a worker has just tried, with None for a success."""
    db.lock(_KEY)
    known = {(failing.duty, failing.release): failing for failing in failing_duties(db)}
    for duty, error in errors.items():
        before = known.pop((duty, release), None)
        if error:
            since = before.since if before else db.now
            known[duty, release] = Failing(duty, release, error, since, db.now)
    put(db, _KEY, codec.encode(list(map(list, known.values())), "the failing duties"))
