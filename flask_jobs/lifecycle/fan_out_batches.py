"""Works through fan-outs, in short transactions."""

from flask_jobs import clock
from flask_jobs.lifecycle import changes, dependencies, fan_outs, pruning, steering
from flask_jobs.lifecycle.events import Release
from flask_jobs.lifecycle.fan_outs import Action, FanOut
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import runs
from flask_jobs.store.transaction import Transaction

_SECONDS_AT_A_TIME = 0.03
"""Seconds after which the transaction ends, so that other writers get their turn."""


def work(db: Transaction) -> list[RunRecord] | None:
    """Returns the runs that changed, or None if there was nothing for this process to do."""
    if (fan_out := fan_outs.lock_next(db)) is None:
        return None
    deadline, changed = clock.monotonic() + _SECONDS_AT_A_TIME, []
    while fan_out:
        ids = _next_runs(db, fan_out)
        if ids:
            changed += _apply(db, fan_out, ids)
        is_time_up = clock.monotonic() > deadline
        if len(ids) < fan_outs.BATCH:
            fan_outs.remove(db, fan_out)
            changed += changes.wake(db, fan_out.run)
            fan_out = None if is_time_up else fan_outs.lock_next(db)
        elif is_time_up:
            fan_outs.advance(db, fan_out, ids[-1])
            break
        else:
            fan_out = fan_out._replace(done_up_to=ids[-1])
    return changed


def _next_runs(db: Transaction, fan_out: FanOut) -> list[str]:
    if fan_out.action == Action.SETTLE_FOLLOWERS:
        links = dependencies.links_from(db, [fan_out.run], fan_outs.BATCH, fan_out.done_up_to)
        return [follower for _, follower in links]
    return runs.children(db, fan_out.run, fan_out.step, fan_out.done_up_to, fan_outs.BATCH)


def _apply(db: Transaction, fan_out: FanOut, ids: list[str]) -> list[RunRecord]:
    match fan_out.action:
        # If the run has been retried meanwhile, its followers go on waiting for it.
        case Action.SETTLE_FOLLOWERS if stage := runs.lock_ending(db, fan_out.run):
            links = [(fan_out.run, follower) for follower in ids]
            return changes.apply(db, dependencies.settle(db, links, {fan_out.run: stage}))
        case Action.START_CHILDREN:
            return changes.apply(db, [(run, Release(1)) for run in runs.lock(db, ids)])
        case Action.CANCEL_CHILDREN:
            return steering.cancel(db, ids)
        case Action.DELETE_CHILDREN:
            pruning.remove(db, ids)
        case Action.RETRY_CHILDREN:
            steering.withdraw_cancel(db, ids)
            return steering.retry(db, ids, ended_only=True)
    return []
