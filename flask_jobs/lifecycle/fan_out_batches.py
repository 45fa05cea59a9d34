"""Works through fan-outs, in short transactions."""

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, fan_outs, holds, joins, steering
from flask_jobs.lifecycle.fan_outs import Action, FanOut
from flask_jobs.lifecycle.holds import ON_RUNS, Awaited, Hold
from flask_jobs.model.runs import ENDED_STAGES, RunRecord
from flask_jobs.store import runs

_SECONDS_AT_A_TIME = 0.03
"""Seconds after which the transaction ends, so that other writers get their turn."""

_Batch = tuple[list[str], list[RunRecord]]
"""The ids of the runs that a fan-out has gone through, and the runs that have changed."""


def work(db: Transaction) -> list[RunRecord] | None:
    """Returns the runs that changed, or None if there was nothing for this process to do."""
    if (fan_out := fan_outs.lock_next(db)) is None:
        return None
    deadline = clock.monotonic() + _SECONDS_AT_A_TIME
    changed: list[RunRecord] = []
    while fan_out:
        if (batch := _next_batch(db, fan_out)) is None:
            fan_outs.advance(db, fan_out, fan_out.done_up_to)  # It goes to the back of the line.
            return changed or None
        ids, more = batch
        changed += more
        is_time_up = clock.monotonic() > deadline
        if len(ids) < fan_outs.BATCH:
            changed += _finish(db, fan_out)
            fan_out = None if is_time_up else fan_outs.lock_next(db)
        elif is_time_up:
            fan_outs.advance(db, fan_out, ids[-1])
            break
        else:
            fan_out = fan_out._replace(done_up_to=ids[-1])
    return changed


def _next_batch(db: Transaction, fan_out: FanOut) -> _Batch | None:
    """None if it has to wait for another transaction."""
    if fan_out.action == Action.WAKE:
        return [], changes.wake(db, fan_out.run)
    if fan_out.action == Action.SETTLE_FOLLOWERS:
        return _settle_followers(db, fan_out)
    ids = runs.children(db, fan_out.run, fan_out.step, fan_out.done_up_to, fan_outs.BATCH)
    if fan_out.action == Action.CANCEL_CHILDREN:
        return ids, steering.cancel(db, ids)
    steering.withdraw_cancel(db, ids)
    return ids, steering.retry(db, ids, ended_only=True)


def _settle_followers(db: Transaction, fan_out: FanOut) -> _Batch | None:
    stage = runs.try_to_lock_stages(db, [fan_out.run]).get(fan_out.run)
    if stage is None and runs.get(db, fan_out.run):
        return None
    if stage not in ENDED_STAGES:  # It has yet to end, or was retried. Its followers go on waiting.
        return [], []
    between = fan_out.done_up_to, fan_out.last
    found = holds.naming(db, ON_RUNS, [fan_out.run], fan_outs.BATCH, between)
    if (ids := [hold.run for hold in found]) and not runs.lock_briefly(db, ids):
        return None
    settled = joins.settle(db, found, {fan_out.run: str(stage)})
    return ids, changes.apply(db, settled)


def _finish(db: Transaction, fan_out: FanOut) -> list[RunRecord]:
    fan_outs.remove(db, fan_out)
    if fan_out.action != Action.RETRY_CHILDREN:
        return []
    runs.lock_briefly(db, [fan_out.run])
    own_hold = Hold(fan_out.run, Awaited.FAN_OUT.value, fan_out.id)
    is_held = own_hold in holds.naming(db, [own_hold.kind], [fan_out.id], 1)
    return changes.apply(db, joins.release(db, [own_hold])) if is_held else []
