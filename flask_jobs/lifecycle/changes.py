"""The one writer: stores what events make of runs, with all that follows from it."""

from collections.abc import Iterable
from operator import attrgetter

from flask_jobs.lifecycle import dependencies, fan_outs, waits
from flask_jobs.lifecycle.events import Change
from flask_jobs.lifecycle.fan_outs import Action
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.model.steps import StepState
from flask_jobs.store import failures, stats, steps
from flask_jobs.store.transaction import Transaction

_SAVED_COLUMNS = (
    *("id", "stage", "run_at", "started_at", "finished_at", "expires_at", "result", "error"),
    *("attempt", "forgiven", "crashes", "worker", "cancel_requested", "fingerprint", "waiting_for"),
    "at_step",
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
        _cancel_orphans(db, ended)
        followers = _followers(db, ended, most - len(saved))
        changed = _decide(db, followers + waits.ended(db, waits.count_children(db, ended, +1)))
    if ended := [run for run in saved if run.finished_at]:
        stats.add(db, ended)
    if failed := [run for run in ended if run.stage == "failed"]:
        failures.mark(db, failed)
    if len(ended) < len(saved):
        db.wake_workers()
    return saved


def wake(db: Transaction, run_id: str) -> list[RunRecord]:
    """Make a run ready if its wait is over."""
    return apply(db, waits.ended(db, [run_id]))


def _decide(db: Transaction, changes: Iterable[Change]) -> list[RunRecord]:
    return [new for run, event in changes if (new := decide(run, event, db.now)) is not run]


def _followers(db: Transaction, ended: list[RunRecord], most: int) -> list[Change]:
    """What happens to the runs that waited for these. Too many are left to a fan-out."""
    if not (stages := {run.id: run.stage for run in ended if run.followed}):
        return []
    links = dependencies.links_from(db, list(stages), max(0, most) + 1)
    if len(links) <= max(0, most):
        return dependencies.settle(db, links, stages)
    for run_id in stages:
        fan_outs.add(db, run_id, Action.SETTLE_FOLLOWERS)
    return []


def _cancel_orphans(db: Transaction, ended: list[RunRecord]) -> None:
    """The children of a run that ends while it gathers are cancelled, unless it has succeeded."""
    # One that has succeeded on its first claim cannot have left a gather open.
    stages = {
        run.id: run.stage for run in ended if run.claims > (1 if run.stage == "succeeded" else 0)
    }
    for gather in steps.gathers(db, list(stages)) if stages else ():
        if gather.state == StepState.PREPARING:
            fan_outs.add(db, gather.run, Action.DELETE_CHILDREN, gather.number)
        elif gather.state == StepState.WAITING and stages[gather.run] != Stage.SUCCEEDED:
            fan_outs.add(db, gather.run, Action.CANCEL_CHILDREN, gather.number)
