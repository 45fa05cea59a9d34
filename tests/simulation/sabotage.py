"""Faults to put into the product, each of which some seed must show: `--sabotage`."""

from datetime import timedelta
from unittest.mock import patch

from flask_jobs.client import commands
from flask_jobs.execution.workflows import children
from flask_jobs.execution.workflows import waits as job_waits
from flask_jobs.lifecycle import holds, listeners, pruning, steering, transitions, waits
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.schedules import events
from flask_jobs.store import claims, key_values, limits, markers, pauses, runs, steps
from tests.simulation.world import Failure


def _any_claim_stands():
    def still_held(db, claimed):
        running = {run.id for run in runs.running(db)}
        return {run.claim_id: run for run in claimed if run.id in running}

    return patch.object(claims, "still_held", still_held)


def _receipts_are_not_kept():
    take = key_values.take
    return patch.object(
        key_values, "take", lambda db, name, s: name.startswith("outbox") or take(db, name, s)
    )


def _returning(target, name, value):
    return lambda: patch.object(target, name, lambda *_, **__: value)


def _a_retry_drops_holds(kinds):
    """Those of the runs that had ended, as `steering.retry` asks about them."""
    held = holds.held

    def without_them(db, ids):
        ended = runs.select(db, "id = ANY(:ids) AND finished_at IS NOT NULL", ids=ids)
        found = [hold for run in ended for hold in holds.of(db, run.id, 100)]
        holds.remove(db, [hold for hold in found if hold.kind in kinds])
        return held(db, ids)

    return lambda: patch.object(holds, "held", without_them)


def _children_are_only_announced_as_enqueued():
    after_commit = children.after_commit
    return patch.object(
        children,
        "after_commit",
        lambda client, new: after_commit(client, new=[run for run in new if not run.finished_at]),
    )


def _a_gather_is_always_counted_again():
    def last_gather(db, run_id):
        return max((gather.number for gather in steps.gathers(db, [run_id])), default=None)

    return patch.object(steps, "last_with_effect", last_gather)


def _cancelling_in_order(order):
    return lambda: patch.object(
        commands, "_in_order", lambda client, command, ids: order(command, ids)
    )


ONCE_REAL = {
    # With the commit that fixed each.
    "a retry forgets prerequisites (e9b0ee4)": _a_retry_drops_holds(holds.ON_RUNS),
    "a paused listener's events are lost (d87ecdd)": _returning(events, "keeps_events_for", False),
    "an ordered event overtakes held ones (f753dee)": _returning(holds, "count_blocked_by", 0),
    "children are discarded before their parent (f60d4da)": lambda: patch.object(
        pruning, "_IS_GATHERED", "false"
    ),
    "a retry changes a gather that was acted on (166b6a2)": _a_gather_is_always_counted_again,
    "cancel_all goes oldest first (4d39b81)": _cancelling_in_order(
        lambda command, ids: sorted(ids)
    ),
    "cancel_all takes children before their parent (35bfb86)": _cancelling_in_order(
        lambda command, ids: sorted(ids, reverse=command == "cancel")
    ),
    "a wait times out without reading the outbox (5ed2f71)": _returning(
        job_waits, "_empty_outboxes", None
    ),
    "a retry passes a listener's pause (813165f)": _a_retry_drops_holds([holds.Awaited.LISTENER]),
    "a child born cancelled sends no signal (da6fbe1)": _children_are_only_announced_as_enqueued,
}
INVENTED = {
    "an outcome is stored without its claim": _any_claim_stands,
    "a live worker is taken for gone": lambda: patch.object(
        WorkerRecord, "is_live", lambda worker, now: now - worker.seen_at < 0.5
    ),
    "pauses are ignored": _returning(Pauses, "holding", None),
    "running runs are not counted": _returning(limits, "running", {}),
    "an ordered run does not own its key": _returning(limits, "take_keys", None),
    "a hold is overlooked": _returning(holds, "held", set()),
    "nothing wakes a waiting run": _returning(waits, "woken", []),
    "stored steps are not read": _returning(steps, "latest", []),
    "an outbox row leaves no receipt": _receipts_are_not_kept,
    "a step's marker is not read": _returning(markers, "get", None),
    "an undone run may be retried": _returning(listeners, "refused_retries", {}),
    "a retry leaves its listeners": _returning(listeners, "outdate", []),
    "a retried child forgets its ending": _returning(steering, "_rounds_of_gathers", {}),
    "starts are not counted": _returning(limits, "record_starts", None),
    "paused keys are ignored": _returning(pauses, "of_job", []),
    "an idempotency key is pruned with keep": lambda: patch.object(
        transitions, "KEEP_ONCE", timedelta()
    ),
}
FAULTS = ONCE_REAL | INVENTED
"""Each returns the patch that makes the fault."""


def first_failure(world, fault, seeds):
    """The `Failure` of the first of these seeds that shows the fault, or None."""
    with FAULTS[fault]():
        for seed in seeds:
            try:
                world.play(seed)
            except Failure as failure:
                return failure
    return None
