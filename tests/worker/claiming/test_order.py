from datetime import timedelta

import pytest

from flask_jobs import InvalidValue, JobScheduler, JobsError, current_run
from tests.support import driver

pytestmark = pytest.mark.sqlite_only


def test_no_message_passes_one_of_its_key_that_waits_for_a_retry(jobs, shop, clock, drain):
    handled = []

    @jobs.consumer("ledger", ordered=True, retry_in="1m")
    def book(message):
        if message in ("a1", "-1") and current_run.attempt == 1:
            raise ConnectionError
        handled.append(message)

    jobs.send("ledger", "a0", key="a", delay="1h")
    for message in ["a1", "-1", "a2", "b1", "-2", "a3", "b2"]:
        jobs.send("ledger", message, key=message[0].strip("-") or None)
    drain()
    assert handled == ["b1", "b2"]

    clock.now += timedelta(minutes=1)
    drain()
    assert [m for m in handled if "a" in m] == ["a1", "a2", "a3"]
    assert [m for m in handled if "-" in m] == ["-1", "-2"]


def test_an_ordered_key_has_one_run_at_a_time(jobs, claim):
    jobs.consumer("ledger", ordered=True, name="book")(lambda message: None)
    first, _, other = (jobs.send("ledger", 0, key=key) for key in "aab")

    assert [run.id for run in claim(4)] == [first.id, other.id]
    assert claim(4) == []
    with pytest.raises(InvalidValue, match="one run at a time"):
        jobs.job(lambda: None, name="both", ordered=True, concurrency=2)


def test_a_message_that_has_failed_for_good_lets_the_next_go(jobs, drain):
    jobs.consumer("ledger", ordered=True, attempts=1, name="book")(lambda message: 1 / message)
    runs = [jobs.send("ledger", number) for number in (0, 1)]
    drain()
    assert [run.refresh().state for run in runs] == ["failed", "succeeded"]


def test_a_follower_is_not_retried_ahead_of_its_failed_parent(jobs, shop, drain):
    broken = [True]
    step = jobs.job(lambda: 1 / (not broken), name="step", attempts=1)
    parent = step.enqueue()
    child = step.using(after=parent).enqueue()
    grandchild = step.using(after=child).enqueue()
    drain()

    assert grandchild.retry()
    assert child.retry()
    drain()
    reason = driver.reason(shop, child.refresh())
    assert f"Run {parent.id} is failed, so retry that one too." in reason.text
    assert not parent.discard()

    broken.clear()
    parent.retry()
    drain()
    assert grandchild.refresh().state == "succeeded"


def test_a_follower_whose_failed_parent_is_gone_cannot_be_retried(jobs, shop):
    step = jobs.job(lambda: None, name="step")
    child = step.using(after=(parent := step.enqueue())).enqueue()
    parent.cancel()
    assert parent.discard()
    with pytest.raises(JobsError, match="did not succeed and has been deleted"):
        child.retry()


@pytest.mark.parametrize(("keep", "days"), [(None, 1), ("7d", 7)])
def test_a_senders_keep_beats_the_consumers(jobs, shop, make_app, drain, keep, days):
    jobs.consumer("ledger", keep="1d", name="book")(lambda message: None)
    with make_app(shop.config["JOBS_DATABASE_URL"], sender := JobScheduler()).app_context():
        run = sender.send("ledger", 1, keep=keep)
    drain()
    assert run.refresh().record.kept_for == days * 86400


def test_neither_unique_nor_priority_reorders_an_ordered_job(jobs, drain):
    jobs.consumer("lamp", ordered=True, name="switch")((handled := []).append)
    for message in ("on", "off", "on"):
        jobs.send("lamp", message, unique=True)
    with pytest.raises(InvalidValue, match="switch is ordered"):
        jobs.send("lamp", "off", priority=5)
    drain()
    assert handled == ["on", "off", "on"]
