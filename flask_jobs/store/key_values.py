"""Small named values that every process sees: the mode switch, server starts, receipts."""

from collections.abc import Sequence

from flask_jobs.store.transaction import Row, Transaction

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
        db.rows(
            """INSERT INTO flask_jobs.marks AS mark (name, value, expires_at)
            VALUES (:name, '', :until)
            ON CONFLICT (name) DO UPDATE SET value = '', expires_at = :until
            WHERE mark.expires_at <= :now OR mark.expires_at > :until + :seconds
            RETURNING 1""",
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
