"""The list of tables, for work on all of them."""

from flask_jobs.store.transaction import Transaction

TABLES = (
    *("runs", "attempts", "messages", "holds", "rate_uses", "stale_markers", "pauses"),
    *("schedules", "workers", "releases", "marks", "steps", "notifications", "fan_outs", "stats"),
    *("receipts", "subjects"),
)


def empty(db: Transaction) -> None:
    for table in TABLES:
        db.rows(f"DELETE FROM flask_jobs.{table}")
