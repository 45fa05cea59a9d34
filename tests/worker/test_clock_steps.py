"""A clock that steps either way takes no run from a live worker and strands no work."""

import threading
import time
from datetime import timedelta

import pytest

from flask_jobs import current_run
from flask_jobs.store import workers
from tests.support.waiting import wait_until

TEN_YEARS = timedelta(days=3653)


class SteppingClock:
    """It ticks as the real one does, and can be stepped."""

    offset = 0.0

    def __call__(self):
        return time.time() + self.offset

    def step(self, by):
        self.offset += by.total_seconds()


@pytest.fixture
def stepping(shop):
    shop.config.update(JOBS_LEASE=2, JOBS_MAX_POLL_INTERVAL=0.05)
    shop.extensions["jobs"].database.clock = clock = SteppingClock()
    return clock


@pytest.fixture
def slots(jobs):
    """The slots of a schedule that fires each second, as its runs saw them."""
    seen = []

    @jobs.every("1s", overlap="allow")
    def pulse():
        seen.append(current_run.scheduled_for.timestamp())

    return seen


def test_ten_years_forward_makes_up_once_and_the_way_back_strands_no_schedule(
    jobs, stepping, slots, start_worker, caplog
):
    start_worker()
    wait_until(lambda: slots)

    stepping.step(TEN_YEARS)
    wait_until(lambda: max(slots) > time.time() + 3600)
    [made_up] = [run for run in jobs.runs.list() if run.missed > 60]
    assert made_up.missed == pytest.approx(TEN_YEARS.total_seconds(), abs=60)
    assert len(jobs.runs.list()) < 60

    stepping.step(-TEN_YEARS)
    put_right = time.time()
    wait_until(lambda: sum(put_right < slot < put_right + 3600 for slot in slots) >= 2)
    assert caplog.text.count("The clock has gone back") == 1


def test_the_way_back_strands_no_retry_no_delayed_run_and_no_rate(jobs, stepping, start_worker):
    @jobs.job(retry_in="1s")
    def flaky():
        assert current_run.attempt > 1

    @jobs.job(rate="1/2s")
    def rated():
        pass

    stepping.step(TEN_YEARS)
    stop = start_worker()
    rated.enqueue().wait(30)
    retried = flaky.enqueue()
    wait_until(lambda: retried.refresh().error or retried.finished)
    stop()
    delayed = rated.using(delay="1s").enqueue()

    stepping.step(-TEN_YEARS)
    start_worker()

    for run in (retried, delayed, rated.enqueue()):
        assert run.wait(15).state == "succeeded"


def test_an_attempt_that_spans_the_way_back_is_retried_on_time(jobs, clock, drain):
    @jobs.job(retry_in="1m")
    def flaky():
        if current_run.attempt == 1:
            clock.now -= TEN_YEARS
            raise ValueError("once")

    run = flaky.enqueue()
    drain()
    clock.now += timedelta(minutes=1)
    drain()

    assert run.refresh().state == "succeeded"


def test_a_slot_that_was_queued_before_the_way_back_still_runs(jobs, stepping, start_worker):
    jobs.every("1h", name="report", queue="reports")(lambda: None)
    stepping.step(TEN_YEARS)
    stop = start_worker(queues=["others"])
    [run] = wait_until(jobs.runs.list)
    stop()

    stepping.step(-TEN_YEARS)
    start_worker()

    assert run.wait(30).state == "succeeded"


def test_two_minutes_back_repeats_no_slot(clock, slots, drain):
    began = clock.now
    for second in [0, 1, 2, *range(-118, 5, 2)]:
        clock.now = began + timedelta(seconds=second)
        drain()

    assert [slot - began.timestamp() for slot in slots] == [0, 1, 2, 4]


def test_no_step_takes_a_run_from_a_live_worker(shop, jobs, stepping, slots, start_worker, caplog):
    release, starts = threading.Event(), []

    @jobs.job
    def long():
        starts.append(current_run.id)
        release.wait(120)

    def wait_for_heartbeats():
        since = stepping()
        wait_until(
            lambda: sum(since + 1 < w.seen_at < since + 60 for w in read(workers.everyone)) == 2
        )

    read = shop.extensions["jobs"].database.read
    run = long.enqueue()
    start_worker()
    start_worker()
    try:
        wait_until(lambda: starts and slots)
        for step in (timedelta(minutes=-2), timedelta(days=-6), timedelta(hours=1)):
            stepping.step(step)
            wait_for_heartbeats()
    finally:
        release.set()

    assert [attempt.ending for attempt in run.wait(30).history()] == ["succeeded"]
    assert starts == [run.id]
    assert "The clock has gone back" in caplog.text
    wait_until(lambda: abs(slots[-1] - stepping()) < 60)
    assert len(slots) == len(set(slots))
