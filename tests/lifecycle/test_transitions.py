"""Every event at every stage."""

import math

import pytest

from flask_jobs.lifecycle import events
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage

NOW = 1000.0
QUEUED, ENDED = ["ready", "later", "blocked"], ["failed", "cancelled", "skipped"]


def run_at(stage, **fields):
    usual = {
        "run_at": NOW + 5 if stage == "later" else NOW - 5,
        "finished_at": NOW - 1 if stage in [*ENDED, "succeeded"] else None,
    }
    return RunRecord("1", "job", "", "", stage=stage, **usual | fields)


def ended(ending, waits_until=None, **facts):
    return events.AttemptEnded(
        Outcome(run_at("running"), ending, **facts), NOW - 1, NOW, waits_until
    )


MOVES = [  # An event, facts of the run, and the stage that it leads to from each where it applies.
    (events.Delay(NOW + 1), {}, {"ready": "later"}),
    (events.Delay(NOW - 1), {}, {"ready": "ready"}),
    (events.BringForward(), {}, {"later": "ready"}),
    (events.BringForward(), {"at_step": 1}, {}),
    (events.Block(), {}, {"ready": "blocked", "later": "blocked"}),
    (events.Unblock(), {}, {"blocked": "ready"}),
    (events.Unblock(), {"run_at": NOW + 5}, {"blocked": "later"}),
    (ended(Ending.SUCCEEDED), {"cancel_requested": True}, {"running": "succeeded"}),
    (ended(Ending.FAILED), {}, {"running": "failed"}),
    (ended(Ending.FAILED, retry_in=5), {}, {"running": "later"}),
    (ended(Ending.FAILED, retry_in=5), {"cancel_requested": True}, {"running": "cancelled"}),
    (ended(Ending.LOST), {}, {"running": "ready"}),
    (ended(Ending.LOST), {"crashes": 4}, {"running": "failed"}),
    (ended(Ending.INTERRUPTED), {"at_most_once": True}, {"running": "failed"}),
    (ended(Ending.UNSTARTED), {"at_most_once": True}, {"running": "ready"}),
    (ended(Ending.WAITING, math.inf, at_step=1), {}, {"running": "blocked"}),
    (ended(Ending.WAITING, NOW + 5, at_step=1), {}, {"running": "later"}),
    (ended(Ending.WAITING, None, at_step=1), {}, {"running": "ready"}),
    (events.WaitOver(), {"at_step": 1}, {"later": "ready", "blocked": "ready"}),
    (events.WaitOver(), {}, {}),
    (events.Cancel(), {}, dict.fromkeys(QUEUED, "cancelled") | {"running": "running"}),
    (events.WithdrawCancel(), {"cancel_requested": True}, {"running": "running"}),
    (events.Skip("Too late."), {}, dict.fromkeys(QUEUED, "skipped")),
    (events.GiveUp("No."), {}, dict.fromkeys(QUEUED, "failed")),
    (events.Revive(is_held=False), {}, dict.fromkeys(ENDED, "ready")),
    (events.Revive(is_held=True), {}, dict.fromkeys(ENDED, "blocked")),
    (events.Rewind(), {}, dict.fromkeys([*ENDED, "succeeded"], "ready")),
]


@pytest.mark.parametrize(("event", "facts", "expected"), MOVES)
def test_an_event_changes_a_run_only_at_its_stages(event, facts, expected):
    before = {stage.value: run_at(stage.value, **facts) for stage in Stage}
    after = {stage: decide(run, event, NOW) for stage, run in before.items()}
    changed = {stage: run for stage, run in after.items() if run is not before[stage]}
    assert {stage: run.stage for stage, run in changed.items()} == expected
    for run in changed.values():
        assert (run.finished_at is None) == (run.stage in [*QUEUED, "running"])


def test_no_kind_of_event_is_left_out():
    kinds = [kind for kind in vars(events).values() if isinstance(kind, type)]
    declared = {kind for kind in kinds if kind.__base__ is events.Event}
    assert {type(event) for event, _, _ in MOVES} == declared
