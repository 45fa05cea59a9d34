"""Searching runs by any mix of filters, at a cost that history does not raise.

No index serves two filters at once. So one filter's index is walked, for a limited stretch, and
the caller is told where to go on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from flask_jobs.model.options import DEFAULT_QUEUE
from flask_jobs.model.runs import RunRecord, RunSummary, seconds_at
from flask_jobs.store.runs import select
from flask_jobs.store.transaction import Transaction

STRETCH = 2000
"""Index entries that one scan passes over, for each value of the filter that leads it."""

_TOP = "~"
_SINCE = "coalesce(finished_at, started_at, enqueued_at) >= :since"


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which runs to list. A field that is left out matches all."""

    jobs: Sequence[str] = ()
    stages: Sequence[str] = ()
    queue: str | None = None
    schedule: str | None = None
    category: str | None = None
    name: str | None = None
    parent: str | None = None
    key: str | None = None
    since: timedelta | datetime | None = None

    def first_time(self, now: float) -> float | None:
        return seconds_at(-self.since if isinstance(self.since, timedelta) else self.since, now)


class Match(NamedTuple):
    """A run's id and, if they were asked for, the facts by which failures are grouped."""

    id: str
    job: str = ""
    sensitive: bool = False
    error: str | None = None


def scan(
    db: Transaction, where: RunFilter, limit: int, before: str | None, *, with_errors: bool
) -> tuple[list[Match], str | None]:
    """Matching runs below the id `before`, newest first, and the next `before` if more may be."""
    before = before or _TOP
    wanted = _wanted(where)
    indexed = [c for c, values in wanted.items() if (c, values) != ("queue", [DEFAULT_QUEUE])]
    lead, floor = next(iter(indexed), ""), ""
    if wanted.keys() - {lead} or where.since is not None:
        floors = {c: _floor(db, c, wanted.get(c, [""]), before) for c in indexed or [""]}
        lead = min(floors, key=floors.__getitem__)
        floor = floors[lead]
    leading = wanted.pop(lead, [""])
    # Concatenation keeps the planner off the other indexes.
    others = "".join(f" AND {column} || '' = ANY(:{column})" for column in wanted)
    others += f" AND {_SINCE}" * (where.since is not None)
    # An index holds the id, so only a scan with errors has to read the table.
    columns = "id, job, sensitive, substr(error, 1, 300)" if with_errors else "id"
    found = [
        Match(*row)
        for value in leading
        for row in db.rows(
            f"""SELECT {columns} FROM flask_jobs.runs
            WHERE {_walk(lead)} AND id >= :floor{others} ORDER BY id DESC LIMIT :limit""",
            **{"value": value, "before": before, "floor": floor, "limit": limit + 1} | wanted,
            since=where.first_time(db.now),
        )
    ]
    found.sort(reverse=True)
    return found[:limit], found[limit - 1].id if len(found) > limit else floor or None


def count(db: Transaction, where: RunFilter) -> int:
    """Exactly, so it takes longer the more there are."""
    wanted = _wanted(where)
    conditions = ["true", *(f"{column} = ANY(:{column})" for column in wanted)]
    if where.queue not in (None, DEFAULT_QUEUE):
        conditions.append("queue <> 'default'")  # Admits its index.
    conditions += [_SINCE] * (where.since is not None)
    statement = f"SELECT count(*) FROM flask_jobs.runs WHERE {' AND '.join(conditions)}"
    return int(db.value(statement, since=where.first_time(db.now), **wanted))


def starting_with(db: Transaction, prefix: str, limit: int) -> list[RunRecord]:
    condition = "id >= :prefix AND id < :beyond ORDER BY id LIMIT :limit"
    return select(db, condition, prefix=prefix, beyond=prefix + _TOP, limit=limit)


def in_full(db: Transaction, ids: list[str]) -> list[RunRecord]:
    """Those of these runs that still exist, newest first."""
    return sorted(select(db, "id = ANY(:ids)", ids=ids), key=lambda run: run.id, reverse=True)


def latest_of(db: Transaction, schedules: Sequence[str], limit: int) -> dict[str, list[RunSummary]]:
    """The latest runs of each schedule, oldest first."""
    latest: dict[str, list[RunSummary]] = {name: [] for name in schedules}
    names = {f"name{number}": name for number, name in enumerate(schedules)}
    statement = " UNION ALL ".join(
        f"""SELECT * FROM (SELECT schedule, id, stage, finished_at - started_at, finished_at
        FROM flask_jobs.runs WHERE schedule = :{name} ORDER BY id DESC LIMIT :limit) AS latest"""
        for name in names
    )
    for schedule, *summary in sorted(db.rows(statement, limit=limit, **names)) if names else ():
        latest[schedule].append(RunSummary._make(summary))
    return latest


def running_by_worker(db: Transaction) -> dict[str, int]:
    statement = """SELECT worker, count(*) FROM flask_jobs.runs
        WHERE stage = 'running' AND NOT ahead GROUP BY worker"""
    return dict(db.rows(statement))


def _wanted(where: RunFilter) -> dict[str, list[str]]:
    single = ("name", "parent", "key", "schedule", "category", "queue")
    wanted = {column: [value] for column in single if (value := getattr(where, column))}
    return wanted | {c: list(v) for c, v in (("job", where.jobs), ("stage", where.stages)) if v}


def _walk(column: str) -> str:
    admits_index = " AND queue <> 'default'" * (column == "queue")
    return f"{column} = :value{admits_index} AND id < :before" if column else "id < :before"


def _floor(db: Transaction, column: str, values: list[str], before: str) -> str:
    """The id at which a stretch of this column's index ends, or "" if the index ends first."""
    statement = f"""SELECT id FROM flask_jobs.runs WHERE {_walk(column)}
        ORDER BY id DESC LIMIT 1 OFFSET :stretch"""
    return max(db.value(statement, value=v, before=before, stretch=STRETCH) or "" for v in values)
