"""Searching runs by any mix of filters, at a cost that history does not raise.

No index serves two filters at once. So one filter's index is walked, for a limited stretch, and
the caller is told where to go on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from flask_jobs.database.transaction import Transaction, text_pattern
from flask_jobs.model.matching import as_stored
from flask_jobs.model.options import DEFAULT_QUEUE
from flask_jobs.model.runs import LAST_ID, RunRecord, RunSummary, Stage, seconds_at
from flask_jobs.store.runs import select

STRETCH = 2000
"""Index entries that one scan passes over, for each value of the filter that leads it."""

_CHECKED_AT_ONCE = 50
_EXACT = ("failure", "name", "parent", "key", "schedule", "category", "queue")
_ADMITS_INDEX = {"queue": "queue <> 'default'", "failure": "stage = 'failed'"}
_SECONDS_OF_WORK = """CASE WHEN began_at IS NOT NULL AND finished_at IS NOT NULL THEN worked
    ELSE finished_at - started_at END"""
_LABELS = " || ' ' || ".join(
    f"coalesce({column}, '')"
    for column in ("id", "job", "name", "category", "queue", "key", "schedule")
)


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
    parent_step: int | None = None
    key: str | None = None
    failure: str | None = None
    failure_values: str | None = None
    """The two parts of a `FailureCount.failure`."""
    since: timedelta | datetime | None = None
    search: str | None = None
    """Part of its labels, arguments or `meta`, in any letter case. `check` has the last word."""
    error: str | None = None
    """Likewise of its error."""
    waiting_for: str | None = None
    """The topic of the `wait_for` that it is at."""
    fragments: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Texts that it has in these columns."""
    check: Callable[[RunRecord], bool] | None = None
    """What SQL cannot tell. Only the runs that pass all else are loaded for it."""
    before: str | None = None
    """An id that its own is below."""
    until: float | None = None
    """A time by which it had reached one of `stages`."""

    @property
    def reads_each_run(self) -> bool:
        """Whether it is too slow for one statement on all runs."""
        return bool(self.check or self.waiting_for)


def scan(db: Transaction, where: RunFilter, limit: int) -> tuple[list[str], str | None]:
    """The ids of matching runs, newest first, and the next `before` if there may be more."""
    before = where.before or LAST_ID
    wanted = _wanted(where)
    further, parameters = _further(db, replace(where, before=None))
    indexed = [c for c, values in wanted.items() if (c, values) != ("queue", [DEFAULT_QUEUE])]
    lead, floor = next(iter(indexed), ""), ""
    if wanted.keys() - {lead} or further or where.check:
        floors = {c: _floor(db, c, wanted.get(c, [""]), before) for c in indexed or [""]}
        lead = min(floors, key=floors.__getitem__)
        floor = floors[lead]
    leading = wanted.pop(lead, [""])
    condition = " AND ".join([_walk(lead), "id >= :floor", *map(_without_index, wanted), *further])
    statement = f"SELECT id FROM flask_jobs.runs WHERE {condition} ORDER BY id DESC LIMIT :limit"
    most = (STRETCH if where.check else limit) + 1
    parameters |= wanted | {"before": before, "floor": floor, "limit": most}
    # A set, since a run may move from one stage to another between these statements.
    seen = {i for value in leading for i in db.column(statement, value=value, **parameters)}
    found = list(islice(_checked(db, where, sorted(seen, reverse=True)), limit + 1))
    return found[:limit], found[limit - 1] if len(found) > limit else floor or None


def count(db: Transaction, where: RunFilter) -> int:
    """Exactly, so it takes longer the more there are. Not for one that `reads_each_run`."""
    condition, parameters = condition_of(db, where)
    return int(db.value(f"SELECT count(*) FROM flask_jobs.runs WHERE {condition}", **parameters))


def condition_of(db: Transaction, where: RunFilter) -> tuple[str, dict[str, Any]]:
    """The filter in SQL, but for its `check`, and its parameters."""
    wanted = _wanted(where)
    further, parameters = _further(db, where)
    conditions = [f"{column} = ANY(:{column})" for column in wanted]
    if where.queue not in (None, DEFAULT_QUEUE):
        conditions.append(_ADMITS_INDEX["queue"])
    return " AND ".join(["true", *conditions, *further]), parameters | wanted


def lock_matching(db: Transaction, where: RunFilter, ids: list[str]) -> list[str]:
    """Those of these runs that still match."""
    wanted = _wanted(where)
    further, parameters = _further(db, where)
    condition = " AND ".join(["id = ANY(:ids)", *map(_without_index, wanted), *further])
    statement = f"SELECT id FROM flask_jobs.runs WHERE {condition} ORDER BY id FOR NO KEY UPDATE"
    return sorted(_checked(db, where, db.column(statement, ids=ids, **parameters | wanted)))


def starting_with(db: Transaction, prefix: str, limit: int) -> list[RunRecord]:
    condition = "id >= :prefix AND id < :beyond ORDER BY id LIMIT :limit"
    return select(db, condition, prefix=prefix, beyond=prefix + LAST_ID, limit=limit)


def in_full(db: Transaction, ids: list[str]) -> list[RunRecord]:
    """Those of these runs that still exist, newest first."""
    return sorted(select(db, "id = ANY(:ids)", ids=ids), key=lambda run: run.id, reverse=True)


def latest_of(db: Transaction, schedules: Sequence[str], limit: int) -> dict[str, list[RunSummary]]:
    """The latest runs of each schedule, oldest first."""
    latest: dict[str, list[RunSummary]] = {name: [] for name in schedules}
    names = {f"name{number}": name for number, name in enumerate(schedules)}
    statement = " UNION ALL ".join(
        f"""SELECT * FROM (SELECT schedule, id, stage, {_SECONDS_OF_WORK}, finished_at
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


def most_recent_starts(db: Transaction, counters: Sequence[str]) -> int:
    """The starts that count against a rate, for the key that has the most."""
    statement = """SELECT sum(starts) FROM flask_jobs.rate_uses
        WHERE counter = ANY(:counters) AND expires_at > :now GROUP BY key ORDER BY 1 DESC LIMIT 1"""
    return int(db.value(statement, counters=list(counters), now=db.now) or 0)


def _checked(db: Transaction, where: RunFilter, ids: list[str]) -> Iterator[str]:
    if where.check is None:
        yield from ids
        return
    for start in range(0, len(ids), _CHECKED_AT_ONCE):
        loaded = in_full(db, ids[start : start + _CHECKED_AT_ONCE])
        yield from (run.id for run in loaded if where.check(run))


def _wanted(where: RunFilter) -> dict[str, list[str]]:
    """The filters that an index can serve, by column."""
    wanted = {column: [value] for column in _EXACT if (value := getattr(where, column))}
    return wanted | {c: list(v) for c, v in (("job", where.jobs), ("stage", where.stages)) if v}


def _further(db: Transaction, where: RunFilter) -> tuple[list[str], dict[str, Any]]:
    """The other filters, and their parameters."""
    since = -where.since if isinstance(where.since, timedelta) else where.since
    parameters: dict[str, Any] = {
        "since": seconds_at(since, where.until or db.now),
        "search": where.search and text_pattern(where.search),
        "error": where.error and text_pattern(where.error),
        "topic": where.waiting_for,
        "values": where.failure_values and f"{where.failure_values}%",
        "parent_step": where.parent_step,
        "before": where.before,
        "until": where.until,
    }
    conditions = {
        "since": "coalesce(finished_at, started_at, enqueued_at) >= :since",
        "search": f"(({_LABELS}) ~ :search OR arguments ~ :stored OR meta ~ :stored)",
        "error": "error ~ :error",
        "topic": """unindexed(stage) IN ('later', 'blocked') AND EXISTS (SELECT 1
            FROM flask_jobs.steps
            WHERE run = id AND number = at_step AND kind = 'wait_for' AND name = :topic)""",
        "values": "error_digest LIKE :values",
        "parent_step": "parent_step + 0 = :parent_step",  # Not by the index of all gathers.
        "before": "id < :before",
        "until": _reached_by_then(where.stages),
    }
    for column, texts in where.fragments.items():
        for number, text in enumerate(texts):
            parameters[name := f"in_{column}{number}"] = text
            conditions[name] = f"strpos({column}, :{name}) > 0"
    given = [conditions[name] for name, value in parameters.items() if value is not None]
    parameters["stored"] = where.search and text_pattern(as_stored(where.search))
    return given, parameters


def _reached_by_then(stages: Sequence[str]) -> str:
    """The condition that a run was at one of these stages by `:until`, and did not come later."""
    times = ["coalesce(finished_at, retried_at, 0)"]
    if list(stages) == [Stage.READY]:
        times.append("run_at")
    if Stage.RUNNING not in stages or len(stages) == 1:
        times.append("coalesce(started_at, 0)")
    return " AND ".join(f"{time} <= :until" for time in times)


def _without_index(column: str) -> str:
    """Concatenation keeps the planner off the column's index."""
    return f"unindexed({column}) = ANY(:{column})"


def _walk(column: str) -> str:
    if not column:
        return "id < :before"
    return f"{column} = :value AND {_ADMITS_INDEX.get(column, 'true')} AND id < :before"


def _floor(db: Transaction, column: str, values: list[str], before: str) -> str:
    """The id at which a stretch of this column's index ends, or "" if the index ends first."""
    statement = f"""SELECT id FROM flask_jobs.runs WHERE {_walk(column)}
        ORDER BY id DESC LIMIT 1 OFFSET :stretch"""
    return max(db.value(statement, value=v, before=before, stretch=STRETCH) or "" for v in values)
