"""`deadline=`: the time by which a run must have ended."""

import asyncio
from datetime import timedelta

import pytest

from flask_jobs import InvalidValue, current_run

HOUR = timedelta(hours=1)
FAILED = ("failed", "It did not end by its deadline.")


def ending_of(run):
    return run.refresh().state, run.error


def test_a_run_fails_at_its_deadline_whatever_it_waits_for(jobs, drain, clock, claim):
    child = jobs.job(lambda: None, name="child")

    @jobs.job(deadline="1h", retry_in="2h")
    def order(how):
        if how == "gather":
            current_run.gather("all", [child.using(delay="1d").prepare()])
        if how == "retry":
            raise ConnectionError
        getattr(current_run, how)("x", "1d" if how == "wait" else None)

    runs = order.enqueue_many([("wait",), ("wait_for",), ("gather",), ("retry",)])
    drain()
    clock.now += HOUR - timedelta(seconds=1)
    drain()
    assert {run.refresh().state for run in runs} == {"queued"}

    runs.append(order.using(deadline=clock.now + timedelta(seconds=1)).enqueue("wait"))
    clock.now += timedelta(seconds=1)
    assert claim(1) == []
    drain()
    assert {ending_of(run) for run in runs} == {FAILED}
    assert jobs.runs.list(job=child)[0].state == "cancelled"

    assert (runs[1].retry(), runs[1].deadline) == (True, None)
    clock.now += 2 * HOUR
    drain()
    runs[1].notify("x")
    drain()
    assert runs[1].refresh().state == "succeeded"


def test_a_duration_counts_from_when_the_run_is_first_due(jobs, drain, clock):
    work = jobs.job(lambda: current_run.wait("long", "9d"), name="work", deadline="1h")
    first = jobs.job(lambda: None, name="first").using(delay="3h").enqueue()
    began = clock.now
    delayed, follower = work.using(delay="2h").enqueue(), work.using(after=first).enqueue()
    debounced = work.using(debounce="2h").enqueue()
    assert (delayed.deadline, follower.deadline) == (began + 3 * HOUR, None)

    clock.now += HOUR
    assert work.using(debounce="2h").enqueue() == debounced
    assert debounced.refresh().deadline == began + 4 * HOUR
    clock.now += 2 * HOUR
    drain()
    assert (ending_of(delayed), follower.refresh().deadline) == (FAILED, began + 4 * HOUR)


@pytest.mark.parametrize("deadline", ["1h", "a moment"])
def test_a_message_gets_the_deadline_of_a_consumer_that_its_sender_does_not_know(
    jobs, drain, clock, deadline
):
    run, expected = jobs.send("mail", "hello"), clock.now + HOUR

    @jobs.consumer("mail", deadline=expected if deadline == "a moment" else deadline)
    def deliver(message):
        current_run.wait("long", "1d")

    drain()
    assert run.refresh().deadline == expected


@pytest.mark.sqlite_only
def test_a_running_job_is_stopped_and_not_tried_again(jobs, start_worker, caplog):
    plain = jobs.job(lambda: current_run.sleep(60), name="plain", timeout="1m")

    @jobs.job
    async def awaits():
        await asyncio.sleep(60)

    waits = jobs.job(lambda: current_run.wait_for("never"), name="waits")
    stop = start_worker()
    runs = [job.using(deadline=0.5).enqueue() for job in (plain, awaits, waits)]
    assert {ending_of(run.wait(30)) for run in runs} == {FAILED}
    stop()
    assert [record.levelname for record in caplog.records] == ["ERROR"] * 3


def test_a_deadline_is_a_positive_duration_or_a_moment(jobs):
    for bad in (0, "soon"):
        with pytest.raises(InvalidValue, match="deadline"):
            jobs.job(deadline=bad)
