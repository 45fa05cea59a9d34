"""The runs of events that are kept for a listener which is paused, or whose workers are away.

Such a run is `blocked` with no prerequisite, so that no worker of any release takes it.
"""

from collections.abc import Iterator

from flask_jobs.model.runs import RunRecord
from flask_jobs.store import runs
from flask_jobs.store.runs import IS_HELD
from flask_jobs.store.transaction import Transaction

BATCH = 1000


def listeners(db: Transaction) -> Iterator[str]:
    """The schedules that have held runs, at one index step each."""
    statement = f"""SELECT schedule FROM flask_jobs.runs WHERE {IS_HELD} AND schedule > :after
        ORDER BY schedule LIMIT 1"""
    name = ""
    while name := db.value(statement, after=name):
        yield name


def count(db: Transaction, schedule: str, cap: int) -> int:
    held = f"SELECT 1 FROM flask_jobs.runs WHERE {IS_HELD} AND schedule = :schedule LIMIT :cap"
    return int(db.value(f"SELECT count(*) FROM ({held}) AS counted", schedule=schedule, cap=cap))


def lock_oldest(db: Transaction, schedule: str, limit: int) -> list[RunRecord]:
    condition = (
        f"{IS_HELD} AND schedule = :schedule ORDER BY id LIMIT :limit FOR UPDATE SKIP LOCKED"
    )
    return runs.select(db, condition, schedule=schedule, limit=limit)


def hold_ready(db: Transaction, schedule: str) -> None:
    """Hold those of a listener's runs that have never started."""
    db.rows(
        """UPDATE flask_jobs.runs SET stage = 'blocked' WHERE schedule = :schedule
        AND finished_at IS NULL AND stage || '' = 'ready' AND event IS NOT NULL AND claims = 0""",
        schedule=schedule,
    )
