"""Counts of finished runs by the minute, which outlast the runs themselves."""

import random
from collections.abc import Sequence

from flask_jobs.model.runs import Tally
from flask_jobs.store.transaction import Transaction

_SHARDS = 16  # Rows for each minute, so that workers seldom wait for one another's.
_FOLDED = -1
_BY_MINUTE_FOR = 2 * 60
_BY_HOUR_FOR = 9 * 24 * 60
_SUMS = "sum(succeeded), sum(failed), sum(cancelled), sum(skipped)"
_ADD = """ON CONFLICT (minute, shard) DO UPDATE SET
    succeeded = tally.succeeded + excluded.succeeded, failed = tally.failed + excluded.failed,
    cancelled = tally.cancelled + excluded.cancelled, skipped = tally.skipped + excluded.skipped"""


def add(db: Transaction, stages: Sequence[str]) -> None:
    """Count runs that have just reached these final stages."""
    db.rows(
        f"""INSERT INTO flask_jobs.tallies AS tally
        VALUES (:minute, :shard, :succeeded, :failed, :cancelled, :skipped) {_ADD}""",
        minute=int(db.now // 60),
        shard=random.randrange(_SHARDS),
        **{stage: stages.count(stage) for stage in Tally._fields},
    )


def series(db: Transaction, minutes: int, count: int) -> list[tuple[float, Tally]]:
    """The start and tally of the last `count` spans of so many minutes, oldest first.

    Beyond the last two hours, a span must be whole hours. It reaches back nine days.
    """
    first = int(db.now // 60) // minutes - count + 1
    rows = db.rows(
        f"""SELECT minute / :minutes, {_SUMS} FROM flask_jobs.tallies
        WHERE minute >= :since GROUP BY 1""",
        minutes=minutes,
        since=first * minutes,
    )
    found = {span: Tally(*map(int, sums)) for span, *sums in rows}
    return [(n * minutes * 60.0, found.get(n, Tally())) for n in range(first, first + count)]


def total(db: Transaction) -> Tally:
    [sums] = db.rows(f"SELECT {_SUMS} FROM flask_jobs.tallies")
    return Tally(*(int(value or 0) for value in sums))


def fold(db: Transaction) -> None:
    """Merge old minutes into hours, and old hours into a single row for all earlier time."""
    if not db.lock("tallies", wait=False):
        return
    minute = int(db.now // 60)
    for target, condition, before in (
        ("minute / 60 * 60", f"shard <> {_FOLDED}", minute - _BY_MINUTE_FOR),
        ("minute * 0", "minute > 0", minute - _BY_HOUR_FOR),
    ):
        old = f"FROM flask_jobs.tallies WHERE minute < :before AND {condition}"
        db.rows(
            f"""INSERT INTO flask_jobs.tallies AS tally
            SELECT {target}, {_FOLDED}, {_SUMS} {old} GROUP BY 1 {_ADD}""",
            before=before,
        )
        db.rows(f"DELETE {old}", before=before)
