"""The short form of `make chaos`. `without_safeguards` is the full proof that it can fail."""

from dataclasses import replace

from tests.chaos.checker import Checker
from tests.chaos.trial import run_trial


def test_the_promises_hold_under_one_fault_of_each_kind(tmp_path):
    evidence = run_trial("sqlite", tmp_path, seed=1, runs=1500, fault_count=9)

    assert {
        promise: found for promise, found in Checker(evidence).violations.items() if found
    } == {}
    assert len(evidence.ledger.acknowledged) >= 1500
    assert len(evidence.ledger.gathered) >= 27
    assert evidence.orders
    assert evidence.payments
    assert len({run.job for run in evidence.stored.values() if run.slot}) == 3
    assert_forgeries_are_caught(evidence)


def assert_forgeries_are_caught(evidence):
    stored = evidence.stored
    run = next(run for run, state, result in evidence.ledger.announced if result)
    slot = next(found for found in stored.values() if found.slot)
    forgeries = {
        "no acknowledged run is lost": {key: stored[key] for key in stored.keys() - {run}},
        "everything drains": stored | {run: stored[run]._replace(state="queued")},
        "a run has one outcome": stored | {run: stored[run]._replace(result="another")},
        "a slot makes one run": stored | {"a second run": slot},
    }
    for promise, forged in forgeries.items():
        assert promise in Checker(replace(evidence, stored=forged)).broken
