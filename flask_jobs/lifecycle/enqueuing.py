"""Storing new runs."""

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import holds, listeners
from flask_jobs.lifecycle.events import Block
from flask_jobs.lifecycle.holds import Awaited, Hold
from flask_jobs.lifecycle.joins import Prerequisites
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import runs, stats

# Most runs set few other columns. Sending all of them would take longer than storing such a run.
_SPLIT = RunRecord._fields.index("name")
_COMMON, _RARE = RunRecord._fields[:_SPLIT], RunRecord._fields[_SPLIT:]
_RARE_DEFAULTS = tuple(RunRecord._field_defaults[column] for column in _RARE)


def insert(db: Transaction, new: Sequence[RunRecord], *, or_ignore: bool = False) -> int:
    """Write runs as they are."""
    if not (unusual := {rare for run in new if (rare := run[_SPLIT:]) != _RARE_DEFAULTS}):
        return db.insert("runs", _COMMON, [run[:_SPLIT] for run in new], or_ignore=or_ignore)
    by_column = zip(_RARE, _RARE_DEFAULTS, zip(*unusual, strict=True), strict=True)
    columns = (*_COMMON, *(name for name, default, values in by_column if set(values) != {default}))
    return db.insert("runs", columns, list(map(attrgetter(*columns), new)), or_ignore=or_ignore)


def add(
    db: Transaction,
    new: list[RunRecord],
    after: Sequence[RunRecord] = (),
    *,
    stays_open: bool = False,
) -> list[RunRecord]:
    """Store runs that wait for those in `after`, and return them as stored.

    A run whose name, fingerprint or `once` is taken is not stored: the other stands in its place.
    `stays_open` says that the transaction is the app's, and that workers go on beside it.
    """
    # Only the run of an event comes here blocked.
    held = [
        Hold(r.id, Awaited.LISTENER.value, r.schedule or "") for r in new if r.stage == "blocked"
    ]
    if after:
        new, held = Prerequisites(db, after, stays_open=stays_open).hold(new, after)
    if any(run.name or run.fingerprint or run.once for run in new):
        stored = [_add_unless_taken(db, run, stays_open) for run in new]
        new = [run for run, same in zip(new, stored, strict=True) if run is same]
        ids = {run.id for run in new}
        held = [hold for hold in held if hold.run in ids]
    else:
        stored = new
        insert(db, new)
    complete(db, new, held)
    return stored


def add_in_line(db: Transaction, new: list[RunRecord]) -> list[RunRecord]:
    """Store runs of which each waits for the end of the one before it."""
    held = [Hold(run.id, Awaited.END.value, before.id) for before, run in pairwise(new)]
    new = [*new[:1], *(decide(run, Block(), db.now) for run in new[1:])]
    insert(db, new)
    complete(db, new, held)
    return new


def complete(db: Transaction, inserted: list[RunRecord], held: list[Hold]) -> None:
    """Store what goes with new runs."""
    holds.add(db, held)
    record_endings(db, inserted)
    db.wake_workers()


def record_endings(db: Transaction, stored: list[RunRecord]) -> None:
    """Count those of these runs that have ended, and give their listeners a run for each."""
    if ended := [run for run in stored if run.finished_at]:
        stats.add(db, ended)
        if new := listeners.runs_for(db, ended):
            add(db, new)


def _add_unless_taken(db: Transaction, run: RunRecord, stays_open: bool) -> RunRecord:
    # Another process may take or let go between the look and the insert: then look again.
    while True:
        duplicate = _merge(db, run, stays_open) if run.fingerprint else runs.duplicate_of(db, run)
        if other := duplicate or (runs.holder_of(db, run.name) if run.name else None):
            return other
        if insert(db, [run], or_ignore=True):
            return run


def _merge(db: Transaction, run: RunRecord, stays_open: bool) -> RunRecord | None:
    """The same call, if it is waiting. It then cannot start until this transaction ends."""
    if stays_open:
        db.rows("SAVEPOINT before_merging")
    if run.option("debounce"):
        duplicate = _debounce(db, run)
    elif run.option("expires"):
        if duplicate := runs.duplicate_of(db, run, "FOR NO KEY UPDATE"):
            db.update("runs", ("id", "start_by"), [(duplicate.id, run.start_by)])
    else:
        duplicate = runs.duplicate_of(db, run, "FOR SHARE" if stays_open else "")
    if stays_open:
        if not duplicate:  # PostgreSQL keeps the lock on one that has started meanwhile.
            db.rows("ROLLBACK TO SAVEPOINT before_merging")
        db.rows("RELEASE SAVEPOINT before_merging")
    return duplicate


def _debounce(db: Transaction, run: RunRecord) -> RunRecord | None:
    """Move the same call, if it has not been claimed, to the time of this one."""
    rows = db.rows(
        f"""UPDATE flask_jobs.runs SET start_by = :start_by, run_at = :run_at, deadline = :deadline,
            stage = CASE WHEN stage = 'ready' THEN 'later' ELSE stage END
        WHERE fingerprint = :fingerprint RETURNING {runs.COLUMNS}""",
        fingerprint=run.fingerprint,
        run_at=run.run_at,
        start_by=run.start_by,
        deadline=run.deadline,
    )
    return RunRecord._make(rows[0]) if rows else None
