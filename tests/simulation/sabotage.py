"""Faults to put into the product, each of which some seed must show: `--sabotage`."""

from collections import Counter
from unittest.mock import patch

from flask_jobs.client import commands
from flask_jobs.execution import waits as job_waits
from flask_jobs.lifecycle import holds, joins, pruning
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.store import claims, key_values, limits, runs, steps
from tests.simulation.world import Failure


def _any_claim_stands():
    def still_held(db, claimed):
        running = {run.id for run in runs.running(db)}
        return {run.claim_id: {} for run in claimed if run.id in running}

    return patch.object(claims, "still_held", still_held)


def _receipts_are_not_kept():
    take = key_values.take
    return patch.object(
        key_values, "take", lambda db, name, s: name.startswith("outbox") or take(db, name, s)
    )


def _returning(target, name, value):
    return lambda: patch.object(target, name, lambda *_, **__: value)


FAULTS = {
    "an outcome is stored without its claim": _any_claim_stands,
    "a live worker is taken for gone": lambda: patch.object(
        WorkerRecord, "is_live", lambda worker, now: now - worker.seen_at < 0.5
    ),
    "pauses are ignored": _returning(Pauses, "holding", None),
    "running runs are not counted": _returning(limits, "running", Counter()),
    "an ordered run does not hold its key": _returning(limits, "take_keys", None),
    "a retry forgets holds": _returning(holds, "held", set()),
    "children are discarded before their parent": lambda: patch.object(
        pruning, "_IS_GATHERED", "false"
    ),
    "cancel_all goes oldest first": lambda: patch.object(
        commands, "_in_order", lambda client, command, ids: sorted(ids)
    ),
    "cancel_all takes children before their parent": lambda: patch.object(
        commands, "_in_order", lambda client, command, ids: sorted(ids, reverse=command == "cancel")
    ),
    "nothing wakes a waiting run": _returning(joins, "release", []),
    "stored steps are not read": _returning(steps, "latest", []),
    "a wait times out without reading the outbox": _returning(job_waits, "_empty_outboxes", None),
    "an outbox row leaves no receipt": _receipts_are_not_kept,
}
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
