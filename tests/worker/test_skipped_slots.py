"""Skipped slots are logged at once, and then counted each minute."""

from types import SimpleNamespace

from flask_jobs.worker.skipped_slots import SkippedSlots

SKIPPED = SimpleNamespace(is_skipped_slot=True, schedule="sync", error="It was still running.")
FIRED = SimpleNamespace(is_skipped_slot=False, schedule="sync")


def test_a_burst_is_counted_although_no_skip_follows_it(caplog):
    slots = SkippedSlots()
    for second in range(11):
        slots.log([SKIPPED], second)
    for second, run in ((59, FIRED), (60, FIRED), (120, FIRED), (121, SKIPPED)):
        slots.log([run], second)

    assert caplog.messages == [
        "The schedule 'sync' skipped a slot. It was still running.",
        "The schedule 'sync' skipped 10 more slots.",
        "The schedule 'sync' skipped a slot. It was still running.",
    ]
