"""The one writer: stores what events make of runs, with all that follows from it."""

from collections.abc import Iterable

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import enqueuing, fan_outs, holds, joins, waits
from flask_jobs.lifecycle.events import Change
from flask_jobs.lifecycle.fan_outs import Action
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import failures, steps


def apply(db: Transaction, changes: Iterable[Change]) -> list[RunRecord]:
    """For runs that the caller has locked. Returns every run that has changed.

    The end of a run is an event for its followers and its parent, so this goes on in rounds.
    """
    changed = _store(db, changes)
    saved: list[RunRecord] = []
    most = 2 * len(changed) + fan_outs.BATCH
    while changed:
        saved += changed
        ended = [run for run in changed if run.finished_at]
        _end_waits(db, ended)
        changed = _store(db, joins.after_ending(db, ended, max(0, most - len(saved))))
    enqueuing.record_endings(db, saved)
    if failed := [run for run in saved if run.stage == "failed"]:
        failures.mark(db, failed)
    if not all(run.finished_at for run in saved):
        db.wake_workers()
    return saved


def wake(db: Transaction, run_id: str) -> list[RunRecord]:
    """Make a run ready if its `wait` or `wait_for` is over."""
    return apply(db, waits.woken(db, run_id))


def _store(db: Transaction, changes: Iterable[Change]) -> list[RunRecord]:
    """Returns the runs that their events apply to. Only columns that change are written."""
    pairs = [(run, new) for run, event in changes if (new := decide(run, event, db.now)) is not run]
    if not pairs:
        return []
    before, after = zip(*pairs, strict=True)
    columns = zip(
        RunRecord._fields, zip(*before, strict=True), zip(*after, strict=True), strict=True
    )
    written = {name: new for name, old, new in columns if new != old or name == "id"}
    if len(written) > 1:
        db.update("runs", tuple(written), list(zip(*written.values(), strict=True)))
    return list(after)


def _end_waits(db: Transaction, ended: list[RunRecord]) -> None:
    """A run that has begun, and ends without success, waits no more. Its children are cancelled."""
    if not (ids := [run.id for run in ended if run.claims and run.stage != "succeeded"]):
        return
    holds.remove_all(db, ids)
    for gather in steps.gathers(db, ids):
        if gather.finished_at is None:
            fan_outs.add(db, [gather.run], Action.CANCEL_CHILDREN, gather.number)
