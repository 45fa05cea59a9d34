"""Queues, jobs and keys take turns."""

from collections import Counter

import pytest

from flask_jobs.worker.claiming import turns
from flask_jobs.worker.claiming.capacity import Ahead
from tests.support import driver

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def work_through(shop, claim):
    """Claims so many at a time, and has them succeed. Returns the runs in order."""

    def work_through(count, at_a_time=1, **capacity):
        started = []
        while len(started) < count and (taken := claim(at_a_time, **capacity)):
            driver.end(shop, taken)
            started += taken
        return started

    return work_through


def many(job, count):
    return job.enqueue_many([(n,) for n in range(count)])


@pytest.mark.parametrize("at_a_time", [1, 4])
@pytest.mark.parametrize("level", ["key", "limited key", "job", "queue"])
def test_a_small_one_is_not_kept_behind_two_large_ones(jobs, work_through, level, at_a_time):
    def tenant(name):
        if level == "job":
            return jobs.job(repr, name=name)
        job = jobs.job(repr, name="hook", concurrency=2 if level == "limited key" else None)
        return job.using(**{level.split()[-1]: name})

    many(tenant("large"), 100), many(tenant("vast"), 100)
    work_through(4, at_a_time)
    small = [run.id for run in many(tenant("small"), 5)]
    assert [run.id for run in work_through(20, at_a_time) if run.id in small] == small


def test_a_queue_with_many_jobs_gets_no_more_than_one_with_few(jobs, work_through):
    for name in "abc":
        many(jobs.job(repr, name=name, queue="busy"), 9)
    many(jobs.job(repr, name="mail", queue="quiet"), 9)
    assert Counter(run.job for run in work_through(12, 4)) == {"mail": 6, "a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("at_a_time", [1, 3, 50])
def test_priority_comes_before_turns(jobs, work_through, monkeypatch, at_a_time):
    monkeypatch.setattr(turns, "_PAGE", 4)
    for job in (jobs.job(repr), jobs.job(ascii, queue="other", concurrency=9)):
        for number, key in enumerate([None, *"abcdefghij"]):
            many(job.using(key=key, priority=number % 3), 2)
            many(job.using(key=key, priority=-1), 1)
    priorities = [run.priority for run in work_through(99, at_a_time)]
    assert (len(priorities), priorities) == (66, sorted(priorities, reverse=True))


@pytest.mark.parametrize("keys", [[None], ["a", "b"], [*"abcdefghijkl"]])
@pytest.mark.parametrize("ahead", [0, 40])
def test_the_runs_of_one_job_and_key_start_in_order(jobs, work_through, keys, ahead):
    job = jobs.job(lambda number: None, name="hook")
    for number in range(6):
        for key in keys:  # Calls of another shape have another lane.
            its = job.using(key=key)
            its.enqueue(number=number) if number % 3 == 2 else its.enqueue(number)
    started = work_through(99, 4, ahead=Ahead(ahead, {"hook"}))
    for key in keys:
        ids = [run.id for run in started if run.key == key]
        assert (len(ids), ids) == (6, sorted(ids))


def test_keys_that_keep_rising_do_not_starve_an_earlier_one(jobs, work_through, monkeypatch):
    monkeypatch.setattr(turns, "_PAGE", 3)
    job, started = jobs.job(repr), []
    many(job.using(key="a"), 2)
    for number in range(20):
        many(job.using(key=f"k{number:02}"), 1), many(job.using(key=f"k{number:02}+"), 1)
        started += work_through(1) if number > 2 else []
    assert [run.key for run in started].count("a") == 2


def test_one_claim_looks_at_few_full_keys_and_a_drain_finds_the_open_one(
    jobs, clock, drain, claim, monkeypatch
):
    monkeypatch.setattr(turns, "_PAGE", 4)
    monkeypatch.setattr(turns, "_NEWEST", 1)
    monkeypatch.setattr(turns, "_REST_FOR_EACH_SECOND", 0)
    job = jobs.job(repr, rate="1/h")
    for number in range(40):
        many(job.using(key=f"k{number:02}"), 2)
    drain()
    hidden = job.using(key="k30+").enqueue(0)
    many(job.using(key="k00"), 1)

    assert claim(1) == []
    drain()
    assert hidden.refresh().state == "succeeded"


def test_a_full_key_does_not_hide_the_priority_of_another(jobs, claim):
    job = jobs.job(repr, concurrency=1)
    for key in range(20):
        job.using(key=key).enqueue(0)
    many(job.using(key="big", priority=9), 50)
    job.using(key="zed", priority=5).enqueue(0)
    assert [run.key for _ in range(2) for run in claim(1)] == ["big", "zed"]


def test_one_drain_gets_past_keys_that_have_since_run_out(jobs, drain):
    job = jobs.job(repr, rate="2/h")
    many(job.using(key="big"), 50)
    drain()
    runs = [job.using(key=key, priority=int(key == "y")).enqueue(0) for key in "xyz"]
    drain()
    assert {run.refresh().state for run in runs} == {"succeeded"}
