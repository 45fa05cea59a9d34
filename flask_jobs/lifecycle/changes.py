"""The one writer: stores what events make of runs, with all that follows from it."""

from collections.abc import Iterable
from operator import attrgetter

from flask_jobs.lifecycle import fan_outs, holds, joins, waits
from flask_jobs.lifecycle.events import Change
from flask_jobs.lifecycle.fan_outs import Action
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import failures, stats, steps
from flask_jobs.store.transaction import Transaction

_SAVED_COLUMNS = (
    *("id", "stage", "run_at", "started_at", "finished_at", "kept_until", "result", "error"),
    *("attempt", "forgiven", "crashes", "worker", "cancel_requested", "fingerprint", "at_step"),
)
_saved_values = attrgetter(*_SAVED_COLUMNS)


def apply(db: Transaction, changes: Iterable[Change]) -> list[RunRecord]:
    """For runs that the caller has locked. Returns every run that has changed.

    The end of a run is an event for its followers and its parent, so this goes on in rounds.
    """
    changed = _decide(db, changes)
    saved: list[RunRecord] = []
    most = 2 * len(changed) + fan_outs.BATCH
    while changed:
        db.update("runs", _SAVED_COLUMNS, list(map(_saved_values, changed)))
        saved += changed
        ended = [run for run in changed if run.finished_at]
        _end_waits(db, ended)
        changed = _decide(db, joins.after_ending(db, ended, max(0, most - len(saved))))
    if ended := [run for run in saved if run.finished_at]:
        stats.add(db, ended)
    if failed := [run for run in ended if run.stage == "failed"]:
        failures.mark(db, failed)
    if len(ended) < len(saved):
        db.wake_workers()
    return saved


def wake(db: Transaction, run_id: str) -> list[RunRecord]:
    """Make a run ready if its `wait` or `wait_for` is over."""
    return apply(db, waits.woken(db, run_id))


def _decide(db: Transaction, changes: Iterable[Change]) -> list[RunRecord]:
    return [new for run, event in changes if (new := decide(run, event, db.now)) is not run]


def _end_waits(db: Transaction, ended: list[RunRecord]) -> None:
    """A run that has begun, and ends without success, waits no more. Its children are cancelled."""
    if not (ids := [run.id for run in ended if run.claims and run.stage != "succeeded"]):
        return
    holds.remove_all(db, ids)
    for gather in steps.gathers(db, ids):
        if gather.finished_at is None:
            fan_outs.add(db, [gather.run], Action.CANCEL_CHILDREN, gather.number)
