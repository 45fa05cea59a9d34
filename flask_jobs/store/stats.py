"""Figures about finished runs, by job, queue and minute. They outlast the runs themselves."""

import os
import random
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.stats import BOUNDS, UNTIMED, WAIT, Figures, Period

_SUMS = ("runs", "seconds")
_LABELS = ("job", "queue", "measure", "bucket")
_COLUMNS = ("span", "minute", "shard", *_LABELS, *_SUMS)
_FRESH, _ALL_TIME = 0, 2**30
_FOLDS = ((_FRESH, 1, 1), (1, 61, 60), (60, 25 * 60, 240), (240, 8 * 24 * 60, _ALL_TIME))
"""Each is `(span, age, into)` in minutes: rows of `span` that are `age` old merge into `into`."""
_SPANS = ", ".join(map(str, (_FRESH, *(into for *_, into in _FOLDS))))
_SEED = random.getrandbits(32)  # Processes in different containers often have the same pid.


def add(db: Transaction, ended: Sequence[RunRecord]) -> None:
    """Count runs that have just finished."""
    times: dict[tuple[str, str, str, int], list[float]] = defaultdict(list)
    for run in ended:
        started_at, stage = run.started_at, run.stage
        if stage in ("succeeded", "failed") and started_at and run.run_at < started_at + 1:
            took, waited = run.seconds_of_work or 0, max(0, started_at - run.run_at)
            times[run.job, run.queue, stage, bisect_left(BOUNDS, took)].append(took)
            times[run.job, run.queue, WAIT, bisect_left(BOUNDS, waited)].append(waited)
        else:
            times[run.job, run.queue, stage, UNTIMED].append(0)
    # Each thread has rows of its own, so that none waits for another's commit.
    place = _FRESH, int(db.now // 60), hash((_SEED, os.getpid(), threading.get_ident())) % 2**30
    rows = [(*place, *key, len(seconds), sum(seconds)) for key, seconds in times.items()]
    db.insert("stats", _COLUMNS, rows, or_add=_SUMS)


def grouped(
    db: Transaction, period: Period | None, key: Callable[[str, str], Any], jobs: Sequence[str] = ()
) -> dict[Any, Figures]:
    """The figures of the period, or of all time, for each `key(job, queue)`."""
    found: dict[Any, Figures] = defaultdict(Figures)
    since = period.starts(db.now)[0] if period else 0
    for (job, queue), sums in _read(db, "job, queue", since, jobs):
        if job:  # What format 1 has counted belongs to no job.
            found[key(job, queue)].add(*sums)
    return found


def series(db: Transaction, period: Period, jobs: Sequence[str] = ()) -> dict[int, Figures]:
    """The figures of these jobs, or of all, by the minute in which each span begins."""
    found = {start: Figures() for start in period.starts(db.now)}
    start = f"minute / {period.minutes} * {period.minutes}"
    for (minute,), sums in _read(db, start, min(found), jobs):
        if minute in found:
            found[minute].add(*sums)
    return found


def total(db: Transaction) -> Figures:
    figures = Figures()
    one_group = "minute * 0"  # GROUP BY would read a plain 0 as the number of a column.
    for _, sums in _read(db, one_group, since=0):
        figures.add(*sums)
    return figures


def fold(db: Transaction) -> None:
    """Merge old rows into those of longer spans, so that the table stops growing."""
    if not db.lock("stats", wait=False):
        return
    for span, age, into in _FOLDS:
        # One statement reads and deletes, or what another transaction adds meanwhile would be lost.
        rows = db.rows(
            f"""DELETE FROM flask_jobs.stats WHERE span = :span AND minute < :before
            RETURNING minute, {", ".join(_LABELS + _SUMS)}""",
            span=span,
            before=int(db.now // 60) - age,
        )
        merged: dict[tuple[Any, ...], tuple[int, float]] = defaultdict(lambda: (0, 0))
        for minute, *labels, runs, seconds in rows:
            key = (into, minute // into * into, 0, *labels)
            merged[key] = (merged[key][0] + runs, merged[key][1] + seconds)
        if merged:
            db.insert("stats", _COLUMNS, [(*k, *sums) for k, sums in merged.items()], or_add=_SUMS)


_Sums = tuple[list[Any], tuple[str, int, int, float]]
"""The values of what was grouped by, and the arguments for `Figures.add`."""


def _read(db: Transaction, by: str, since: int, jobs: Sequence[str] = ()) -> list[_Sums]:
    rows = db.rows(
        f"""SELECT {by}, measure, bucket, sum(runs), sum(seconds) FROM flask_jobs.stats
        WHERE span IN ({_SPANS}) AND minute >= :since {"AND job = ANY(:jobs)" if jobs else ""}
        GROUP BY {by}, measure, bucket""",
        since=since,
        jobs=list(jobs),
    )
    return [(key, (measure, bucket, int(n), s)) for *key, measure, bucket, n, s in rows]
