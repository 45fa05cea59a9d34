"""The short form of `make chaos`, and the proof that it can fail."""

from tests.chaos.checker import Checker
from tests.chaos.trial import run_trial
from tests.chaos.without_safeguards import violations_without


def test_the_promises_hold_under_one_fault_of_each_kind(tmp_path):
    evidence = run_trial("sqlite", tmp_path, seed=1, runs=1500, fault_count=9)

    assert {
        promise: found for promise, found in Checker(evidence).violations.items() if found
    } == {}
    assert len(evidence.ledger.acknowledged) >= 1500
    assert len(evidence.ledger.gathered) >= 27
    assert evidence.orders
    assert len({run.job for run in evidence.stored.values() if run.slot}) == 3


def test_a_broken_claim_check_is_caught(tmp_path):
    assert violations_without("claim-check", tmp_path)
