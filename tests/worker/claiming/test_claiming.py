from collections import Counter
from datetime import timedelta

import pytest

from flask_jobs import Ending, JobScheduler
from flask_jobs.worker.claiming import claimer
from flask_jobs.worker.claiming.capacity import Ahead
from tests.support import driver


@pytest.fixture
def database(shop):
    return shop.extensions["jobs"].database


@pytest.fixture
def succeed(shop):
    return lambda *runs: driver.end(shop, runs)


@pytest.fixture
def crash(shop):
    """No worker of these tests has a heartbeat, so a rescue takes all that they hold."""
    return lambda: driver.rescue(shop)


@pytest.mark.sqlite_only
def test_concurrency_holds_for_each_key_and_for_runs_without_one(jobs, claim, succeed):
    job = jobs.job(repr, concurrency=2)
    for key in (None, "a", 7):
        job.using(key=key).enqueue_many([(n,) for n in range(4)])
    taken = claim(3) + claim(20, "another")
    assert Counter(run.key for run in taken) == {None: 2, "a": 2, "7": 2}
    assert claim(20) == []
    succeed(taken[2])
    assert [(run.key, run.arguments) for run in claim(20)] == [("a", "[[2],{}]")]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("full", ["busy", None])
def test_a_full_key_never_blocks_what_is_far_behind_it(jobs, claim, full):
    job = jobs.job(repr, concurrency=1)
    job.using(key=full).enqueue_many([(n,) for n in range(500)])
    behind = [job.using(key=key).enqueue(0).id for key in ("z", "a", "busy" if not full else None)]
    behind.append(jobs.job(ascii).enqueue(0).id)
    assert sorted(run.id for run in claim(10))[1:] == behind


@pytest.mark.sqlite_only
def test_keys_behind_a_full_one_are_served_in_turn_not_by_name(jobs, claim, succeed):
    job = jobs.job(repr, concurrency=1)
    job.using(key="busy").enqueue_many([(n,) for n in range(100)])
    claim(1)
    job.using(key="zzz").enqueue(0)
    for number in range(120):
        job.using(key=f"k{number:03}").enqueue_many([(0,)] * 3)
    served = []
    for _ in range(20):
        succeed(*(taken := claim(1)))
        served += [run.key for run in taken]
    assert "zzz" in served


@pytest.mark.sqlite_only
def test_a_rate_is_a_sliding_window_for_each_key(jobs, clock, claim, succeed):
    job = jobs.job(repr, rate="3/m")
    job.using(key="a").enqueue_many([(n,) for n in range(10)])
    succeed(*claim(2))
    started = []
    for seconds in (30, 29, 1, 30):
        clock.now += timedelta(seconds=seconds)
        started.append(len(claim(10)))
    assert started == [1, 0, 2, 1]
    job.using(key="b").enqueue(0)
    assert [run.key for run in claim(10)] == ["b"]


@pytest.mark.sqlite_only
def test_a_waiting_run_says_which_limit_holds_it(jobs, shop, clock, claim):
    client = shop.extensions["jobs"]
    serial, slow = jobs.job(repr, concurrency=1).using(key="a"), jobs.job(ascii, rate="1/h")
    first, second, _, fourth = (
        serial.enqueue(1),
        serial.enqueue(2),
        slow.enqueue(3),
        slow.enqueue(4),
    )
    assert driver.reason(client, second).text == "No worker is live."
    jobs.schedules.list()
    driver.heartbeat(client, "worker", 4).beat()
    claim(4)
    reason = driver.reason(client, second)
    assert (reason.text, reason.runs) == (
        "The job 'repr' with the key 'a' is at its concurrency limit of 1.",
        [first.id],
    )
    assert "rate limit of 1/h" in driver.reason(client, fourth).text


def test_old_code_leaves_alone_a_new_job_and_a_new_parameter(jobs, make_app, database_url, claim):
    new = JobScheduler()
    with make_app(database_url, new).app_context():
        ship = new.job(lambda order, express=False: None, name="ship")
        ship.enqueue(1, express=True), ship.enqueue(1, True), new.job(repr).enqueue(1)
        known = ship.enqueue(1)
    jobs.job(lambda order: None, name="ship")
    assert [run.id for run in claim(10)] == [known.id]


@pytest.mark.sqlite_only
def test_only_the_latest_claim_can_write_the_outcome(jobs, claim, crash, succeed):
    run = jobs.job(repr).enqueue(1)
    [stale] = claim(1)
    crash()
    [current] = claim(1)
    assert (succeed(stale), run.refresh().state) == ([], "running")
    assert (len(succeed(current)), succeed(current)) == (1, [])
    assert [attempt.ending for attempt in run.refresh().history()] == ["lost", "succeeded"]
    assert run.attempts == 1


def test_a_run_that_was_in_two_crashes_goes_alone_and_fails_at_its_fifth(
    jobs, claim, crash, succeed
):
    job = jobs.job(repr)
    culprit, bystander = job.enqueue(1), job.enqueue(2)
    for _ in range(2):
        assert len(claim(4)) == 2
        crash()
    fresh = job.enqueue(3)
    assert claim(3, is_idle=False) == []
    for _ in range(3):
        assert [run.id for run in claim(4)] == [culprit.id]
        crash()
    assert "crashed 5 times" in culprit.refresh().error
    [alone] = claim(4)
    succeed(alone)
    assert (alone.id, [run.id for run in claim(4)]) == (bystander.id, [fresh.id])


def test_a_crash_is_not_counted_against_a_run_claimed_ahead_and_that_only_once(jobs, claim, crash):
    runs = jobs.job(repr).enqueue_many([(n,) for n in range(3)])
    quick = {"ahead": Ahead(10, {"repr"})}
    assert len(claim(1, **quick)) == 3
    crash()
    assert [run.refresh().record.crashes for run in runs] == [1, 0, 0]
    assert len(claim(1, **quick)) == 1


@pytest.mark.sqlite_only
def test_a_run_that_was_in_two_crashes_does_not_wait_for_ever(jobs, claim, crash, monkeypatch):
    culprit = jobs.job(repr).enqueue(1)
    for _ in range(2):
        claim(1)
        crash()
    monkeypatch.setattr(claimer, "SETTLING", 0)
    assert [run.id for run in claim(3, is_idle=False)] == [culprit.id]


def test_a_run_that_was_in_two_crashes_is_found_behind_one_that_waits_for_it(
    jobs, shop, clock, claim, crash
):
    jobs.hourly(lambda: None, name="report", overlap="queue")
    jobs.schedules.list()

    def next_slot():
        clock.now += timedelta(hours=1)
        driver.fire_slots(shop)

    next_slot()
    for _ in range(2):
        claim(1)
        crash()
    [culprit] = claim(1)
    driver.end(shop, [culprit], Ending.FAILED, retry_in=3700)
    next_slot()
    clock.now += timedelta(minutes=5)
    assert driver.inline_worker(shop).step() == []  # Its retry has come due.
    assert [run.id for run in claim(4)] == [culprit.id]


@pytest.mark.parametrize("has_begun", [False, True])
def test_an_ordered_schedule_goes_on_after_an_older_slot_is_retried(
    jobs, shop, clock, claim, crash, drain, has_begun
):
    jobs.hourly(lambda: None, name="report", overlap="queue", ordered=True)
    jobs.schedules.list()
    for _ in range(2):
        clock.now += timedelta(hours=1)
        driver.fire_slots(shop)
    newer, older = jobs.runs.list()
    older.cancel()
    if has_begun:
        claim(1)
        crash()
    clock.now += timedelta(minutes=1)
    older.retry()
    drain()
    assert {older.refresh().state, newer.refresh().state} == {"succeeded"}
