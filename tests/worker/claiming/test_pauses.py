"""Pauses of one key, and pauses that end by themselves."""

import threading
from datetime import timedelta

import pytest

from flask_jobs import InvalidValue, Snooze, current_run
from tests.support import driver
from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("options", [{}, {"concurrency": 9}, {"ordered": True}])
def test_one_key_of_one_job_is_paused_while_the_others_go_on(jobs, shop, drain, options):
    call, other = (jobs.job(lambda: None, name=name, **options) for name in ("call", "other"))
    noisy = call.using(key="noisy")
    assert [noisy.pause(), noisy.pause()] == [True, False]
    held = noisy.enqueue_many([()] * 40) + noisy.using(priority=0).enqueue_many([()] * 2)
    free = [call.enqueue(), call.using(key="quiet").enqueue(), other.using(key="noisy").enqueue()]
    drain()
    assert jobs.runs.list(state="succeeded")[::-1] == free
    reason = driver.reason(shop, held[0]).text
    assert reason == "The key 'noisy' of the job 'call' is paused."

    assert [call.resume(), noisy.resume(), noisy.resume()] == [False, True, False]
    drain()
    assert jobs.runs.count(state="queued") == 0


def test_a_pause_takes_no_other_option_and_ends_with_all_others(jobs, drain):
    call = jobs.job(lambda: None, name="call")
    with pytest.raises(InvalidValue, match="queue: a pause is of a whole job, or of one key"):
        call.using(key="a", queue="mail").pause()
    with pytest.raises(InvalidValue, match="key: there is none"):
        call.using(key=None).pause()
    with pytest.raises(InvalidValue, match="until"):
        call.pause(until="later")
    call.using(key="a").pause()
    run = call.using(key="a").enqueue()
    assert jobs.queues.resume_all()
    drain()
    assert run.refresh().state == "succeeded"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("scope", ["job", "key", "queue", "all"])
def test_a_pause_ends_by_itself_and_is_never_made_shorter(jobs, drain, clock, scope):
    call = jobs.job(lambda: None, name="call")
    pause = {
        "job": call.pause,
        "key": call.using(key="a").pause,
        "queue": lambda **until: jobs.queues.pause("default", **until),
        "all": jobs.queues.pause_all,
    }[scope]
    ends = [clock.now - HOUR, -HOUR, "1h", clock.now + 2 * HOUR, "1m"]
    assert [pause(until=end) for end in ends] == [False, False, True, True, False]
    run = call.using(key="a").enqueue()
    for state in ("queued", "succeeded"):
        clock.now += HOUR
        drain()
        assert run.refresh().state == state

    assert [pause(), pause(until="1h")] == [True, False]
    run = call.using(key="a").enqueue()
    clock.now += 1000 * HOUR
    drain()
    assert run.refresh().state == "queued"


@pytest.mark.sqlite_only
def test_a_job_that_pauses_itself_stops_the_runs_that_were_claimed_ahead(jobs, start_worker):
    is_throttled, refused = threading.Event(), []

    @jobs.job
    def call():
        if is_throttled.is_set():
            refused.append(current_run.id)
            call.pause(until="1h")
            raise Snooze("1h")

    start_worker(threads=1)
    call.enqueue_many([()] * 40)[-1].wait(30)
    is_throttled.set()
    call.enqueue_many([()] * 40)
    wait_until(lambda: refused and not jobs.runs.count(state="running"))
    assert len(refused) == 1
