"""A job hears of a step's failure only once that is final."""

import asyncio
import itertools
import threading
from datetime import timedelta
from unittest.mock import Mock

import pytest

from flask_jobs import Fail, InvalidValue, Retry, StepFailed, current_run
from flask_jobs.worker import pool

pytestmark = pytest.mark.sqlite_only


def failing(*errors, then="done"):
    return Mock(side_effect=[*errors, *[then] * 9])


@pytest.mark.parametrize("where", ["except", "finally", "bare except"])
def test_a_passing_error_is_retried_before_the_job_hears_of_it(jobs, drain, where):
    charge, other = failing(ConnectionError(), Retry()), Mock(return_value=None)

    @jobs.job(retry_in=0)
    def order():
        try:
            return current_run.step("charge", charge)
        except StepFailed:
            current_run.step("refund", other)
        except BaseException:
            if where != "bare except":
                raise
        finally:
            if where == "finally":
                current_run.step("release", other)

    run = order.enqueue()
    drain()
    assert (run.refresh().result, charge.call_count) == ("done", 3)
    assert other.call_count == (where == "finally")


def test_a_final_failure_is_the_same_in_every_replay(jobs, drain, caplog):
    charge, seen = failing(Fail("declined")), []

    @jobs.job
    def order():
        try:
            current_run.step("charge", charge)
        except Fail as error:
            seen.append(
                (error.step, error.error, error.error_type, error.__cause__, error.__context__)
            )
            current_run.step("release", int)
        current_run.wait_for("go")

    run = order.enqueue()
    drain()
    run.notify("go")
    drain()
    assert (run.refresh().state, charge.call_count) == ("succeeded", 1)
    assert seen == [("charge", "Fail: declined", "Fail", None, None)] * 2
    assert "Fail: declined" in run.steps()[0].traceback
    assert [str(record.exc_info[1]) for record in caplog.records] == ["declined"]


def test_a_step_has_attempts_and_waits_of_its_own(jobs, drain, clock):
    charge, keys = failing(*[ConnectionError()] * 3), []

    def with_key():
        keys.append(current_run.step_key)
        return charge()

    @jobs.job(attempts=1)
    def order():
        current_run.using(attempts=4, retry_in="1m").step("charge", with_key)
        current_run.step("other", lambda: keys.append(current_run.step_key))

    run = order.enqueue()
    for calls in (1, 2, 3, 4):
        drain()
        assert charge.call_count == calls
        clock.now += timedelta(minutes=1)
    assert (run.refresh().state, len(set(keys[:4])), len(set(keys))) == ("succeeded", 1, 2)
    with pytest.raises(InvalidValue, match="attempts"):
        current_run.using(attempts=0)


@pytest.mark.parametrize(("what_fails", "attempts"), [("the job", 2), ("the step", 3)])
def test_a_step_with_a_new_name_each_time_is_not_retried_for_ever(
    jobs, drain, what_fails, attempts
):
    names = map(str, itertools.count())

    @jobs.job(attempts=2, retry_in=0)
    def report():
        current_run.step(next(names), lambda: 1 / (what_fails != "the step"))
        raise ConnectionError

    run = report.enqueue()
    drain()
    assert (run.refresh().state, run.attempts) == ("failed", attempts)


def test_the_runs_count_begins_again_past_the_place_of_its_last_failure(jobs, drain):
    between = failing(*[ConnectionError(), None, ConnectionError()], *[None] * 4)

    @jobs.job(attempts=2, retry_in=0)
    def report():
        for name in "ab":
            current_run.step(name, int)
            between()

    run = report.enqueue()
    drain()
    assert (run.refresh().state, run.attempts) == ("succeeded", 3)


def test_a_retry_by_hand_gives_the_failed_step_fresh_attempts(jobs, drain):
    charge = failing(*[ConnectionError()] * 3)
    run = jobs.job(
        lambda: current_run.step("charge", charge), name="order", attempts=2, retry_in=0
    ).enqueue()
    drain()
    assert (run.refresh().state, run.steps()[0].state) == ("failed", "failed")
    run.retry()
    drain()
    assert (run.refresh().result, charge.call_count) == ("done", 4)


@pytest.mark.parametrize("kind", ["plain", "async", "plain in an async job"])
def test_a_step_that_times_out_fails_by_itself(jobs, drain, kind):
    limited, calls = current_run.using(timeout=0.05, attempts=2), []

    def slow():
        calls.append(1)
        current_run.sleep(20)

    async def slow_async():
        calls.append(1)
        await asyncio.sleep(20)

    def plain():
        with pytest.raises(StepFailed) as failure:
            limited.step("slow", slow)
        return current_run.step("fallback", str, failure.value.error_type)

    async def not_plain():
        with pytest.raises(StepFailed) as failure:
            await limited.step_async("slow", slow_async if kind == "async" else slow)
        return await current_run.step_async("fallback", str, failure.value.error_type)

    run = jobs.job(plain if kind == "plain" else not_plain, retry_in=0).enqueue()
    drain()
    assert (run.refresh().result, calls) == ("TimeoutError", [1, 1])


def test_an_abandoned_step_is_not_tried_again(jobs, start_worker, monkeypatch):
    monkeypatch.setattr(pool, "ABANDON_AFTER", 0.05)
    over = threading.Event()
    hang = jobs.job(
        lambda: current_run.using(timeout=0.05).step("hang", over.wait, 30), name="hang"
    )
    start_worker()
    run = hang.enqueue().wait(30)
    over.set()
    assert (run.state, run.attempts, run.error[:16]) == ("failed", 1, "A step timed out")
