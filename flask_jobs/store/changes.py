"""Saving a run's move to another stage, with all that follows from it."""

from collections.abc import Sequence
from operator import attrgetter

from flask_jobs.model import codec
from flask_jobs.model.runs import QUEUED_STAGES, RunRecord, Stage
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.transitions import finished, retried
from flask_jobs.store import dependencies, failures, fan_outs, runs, stats, steps, waits
from flask_jobs.store.fan_outs import Action
from flask_jobs.store.transaction import Transaction

RETRYABLE = (Stage.FAILED, Stage.CANCELLED, Stage.SKIPPED)

_SAVED_COLUMNS = (
    *("id", "stage", "run_at", "started_at", "finished_at", "expires_at", "result", "error"),
    *("attempt", "forgiven", "crashes", "worker", "cancel_requested", "fingerprint", "waiting_for"),
    "at_step",
)
_saved_values = attrgetter(*_SAVED_COLUMNS)


def save(db: Transaction, changed: list[RunRecord]) -> list[RunRecord]:
    """Write runs that the caller has locked. Returns them, and the runs that changed with them."""
    saved: list[RunRecord] = []
    most = 2 * len(changed) + fan_outs.BATCH
    while changed:
        db.update("runs", _SAVED_COLUMNS, list(map(_saved_values, changed)))
        saved += changed
        ended = [run for run in changed if run.finished_at]
        _cancel_orphans(db, ended)
        changed = _followers(db, ended, most - len(saved))
        changed += waits.woken(db, waits.count_children(db, ended, +1))
    if ended := [run for run in saved if run.finished_at]:
        stats.add(db, ended)
    if failed := [run for run in ended if run.stage == "failed"]:
        failures.mark(db, failed)
    return saved


def _followers(db: Transaction, ended: list[RunRecord], most: int) -> list[RunRecord]:
    """The runs that waited for these, as they must be saved. Too many are left to a fan-out."""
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


def cancel(db: Transaction, ids: Sequence[str]) -> list[RunRecord]:
    """Cancel those that wait, and ask those that run to stop."""
    changed = []
    for run in runs.lock(db, ids):
        if run.stage in QUEUED_STAGES:
            changed.append(finished(run, Stage.CANCELLED, db.now, run.error))
        elif run.stage == Stage.RUNNING:
            changed.append(run._replace(cancel_requested=True))
    db.wake_workers()
    return save(db, changed)


def retry(db: Transaction, ids: Sequence[str], *, ended_only: bool = False) -> list[RunRecord]:
    """Queue again those that did not succeed, unless their name is now another run's.

    A run that is due later is brought forward, but not out of a wait. One that follows others waits
    again, also for those that have failed and may yet be retried.
    """
    found = {run.id: run for run in runs.lock(db, ids)}
    for schedule in sorted({r.schedule for r in found.values() if r.schedule and r.serial}):
        runs.lock_unfinished(db, schedule)  # Lets a claim that is under way be seen first.
    sooner, again, names = [], [], set()
    for run in found.values():
        if run.stage == Stage.LATER and not (run.is_waiting or ended_only):
            sooner.append(run._replace(stage=Stage.READY.value, run_at=db.now, fingerprint=None))
        elif run.stage in RETRYABLE:
            if run.name and (run.name in names or runs.holder_of(db, run.name)):
                continue
            names.add(run.name)
            again.append(retried(run, db.now))
    again = dependencies.behind_their_prerequisites(db, again)
    held = _held_by_their_gather(db, again)
    again = [dependencies.blocked(run, 1) if run.id in held else run for run in again]
    _reopen(db, [found[run.id] for run in again])
    db.update("runs", ("id", "retried_at"), [(run.id, db.now) for run in again])
    db.wake_workers()
    return save(db, sooner + again)


def _held_by_their_gather(db: Transaction, children: list[RunRecord]) -> list[str]:
    """Those that a gather has yet to release. It takes one off `waiting_for` when it does."""
    statement = """SELECT id FROM flask_jobs.runs AS child WHERE id = ANY(:ids) AND (
        EXISTS (SELECT 1 FROM flask_jobs.steps
            WHERE run = child.parent AND number = child.parent_step AND state = 'preparing')
        OR EXISTS (SELECT 1 FROM flask_jobs.fan_outs
            WHERE run = child.parent AND step = child.parent_step AND action = 'start children'
            AND done_up_to < child.id))"""
    ids = [run.id for run in children if run.parent]
    return db.column(statement, ids=ids) if ids else []


def withdraw_cancel(db: Transaction, ids: Sequence[str]) -> None:
    """Those that have been asked to stop, and have not yet, go on or begin again."""
    stopping = [run for run in runs.lock(db, ids) if run.cancel_requested and not run.finished_at]
    save(db, [run._replace(cancel_requested=False) for run in stopping])


def _reopen(db: Transaction, ended: list[RunRecord]) -> None:
    """For runs that are retried by hand: their expiry, the step that failed, and the children."""
    waits.count_children(db, ended, -1)
    if expiring := [(run.id, None) for run in ended if run.start_by]:
        db.update("runs", ("id", "start_by"), expiring)
    for run in ended:
        for last in steps.latest(db, run.id, 1) if run.claims else ():
            _reopen_steps(db, run, last)


def _reopen_steps(db: Transaction, run: RunRecord, last: StepRecord) -> None:
    """Repeat only the wait or gather that it ended at. Later steps may have undone earlier ones."""
    if last.number == run.at_step and last.state == StepState.TIMED_OUT:
        steps.delete(db, run.id, last.number)
    last_with_effect = steps.last_with_effect(db, run.id)
    for gather in steps.gathers(db, [run.id]):
        if gather.state == StepState.PREPARING:
            continue
        given_to_job = codec.decode(gather.result)
        ended_here = (
            gather.number in (last.number, run.at_step) or gather.state == StepState.WAITING
        )
        # Children that were retried by hand change the counts, unless a step has acted on those.
        may_change = ended_here or gather.number == last_with_effect
        if ended_here and (not given_to_job or gather.succeeded < gather.children):
            _count_again(db, gather)
            fan_outs.add(db, gather.run, Action.RETRY_CHILDREN, gather.number)
        elif may_change and given_to_job != [gather.succeeded, gather.failed, gather.cancelled]:
            _count_again(db, gather)


def _count_again(db: Transaction, gather: StepRecord) -> None:
    steps.save(db, gather._replace(state=StepState.WAITING.value, finished_at=None, result=None))


def wake(db: Transaction, run_id: str) -> list[RunRecord]:
    """Make a run ready if its wait is over."""
    return save(db, waits.woken(db, [run_id]))


def end_wait(db: Transaction, run_id: str, number: int | None) -> list[RunRecord]:
    """Have the time of a run's `wait` or `wait_for` be up now."""
    for run in runs.lock(db, [run_id]):
        step = steps.get(db, run.id, run.at_step or 0) if run.is_waiting else None
        if step and step.kind != Kind.GATHER and number in (None, step.number):
            steps.save(db, step._replace(until=db.now))
            return wake(db, run_id)
    return []
