"""What a replay gives a job, and how a run forgets its steps."""

import logging
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock, create_autospec

import pytest

from flask_jobs import NotFound, Run, current_run
from tests.execution.workflows.test_failures import failing
from tests.execution.workflows.test_steps import Receipt


@pytest.mark.sqlite_only
def test_a_wait_whose_time_has_passed_is_over(jobs, drain, clock):
    starts_at = clock.now + timedelta(hours=1)

    @jobs.job
    def remind():
        current_run.wait("stored", starts_at - clock.now)
        current_run.wait("new", starts_at - clock.now)
        current_run.wait("moment", datetime(2001, 1, 1, tzinfo=UTC))

    run = remind.enqueue()
    drain()
    clock.now += timedelta(hours=2)
    drain()
    assert run.refresh().state == "succeeded"


def test_each_step_has_its_own_checkpoint(jobs, drain):
    done, trouble = [], failing(None, None, None, ConnectionError(), then=None)

    def each(name):
        for number in range(current_run.checkpoint or 0, 2):
            trouble()
            done.append(f"{name}{number}")
            current_run.save_checkpoint(number + 1)

    @jobs.job(retry_in=0)
    def both():
        for name in "ab":
            current_run.step(name, each, name)
        return current_run.checkpoint

    run = both.enqueue()
    drain()
    assert (run.refresh().state, run.result, done) == ("succeeded", None, ["a0", "a1", "b0", "b1"])


@pytest.mark.sqlite_only
def test_a_run_is_a_value(jobs, drain):
    echo = jobs.job(repr)

    @jobs.job
    def follow(other: Run):
        return [other.job, other]

    @jobs.job
    def start():
        first = current_run.step("start", echo.enqueue, 1)
        current_run.wait("replay", 1e-3)
        return current_run.step("follow", follow.enqueue, first)

    run = start.enqueue()
    while not run.refresh().finished:
        drain()
    [first] = jobs.runs.list(job=echo)
    assert run.result.refresh().result == ["repr", first]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "ask",
    [
        lambda: Receipt(5),
        Mock(return_value=Receipt(5)),
        create_autospec(lambda: None, return_value=Receipt(5)),
    ],
    ids=["lambda", "Mock", "create_autospec"],
)
def test_the_type_of_a_result_can_be_given_and_is_asked_for(jobs, drain, ask):
    told = jobs.job(lambda: current_run.using(returns=Receipt).step("ask", ask).total, name="told")
    untold = jobs.job(lambda: current_run.step("ask", ask), name="untold")
    runs = told.enqueue(), untold.enqueue()
    drain()
    assert (runs[0].refresh().result, "using(returns=" in runs[1].refresh().error) == (5, True)


def test_what_a_job_reports_while_it_replays_is_not_stored_again(jobs, drain):
    draft = failing(ConnectionError())

    def write():
        current_run.message("text")
        return draft()

    @jobs.job(retry_in=0)
    def review():
        logging.getLogger("shop").warning("begun")
        current_run.step("draft", write)
        current_run.log("needs approval")
        current_run.wait_for("approval")
        current_run.log("approved")

    run = review.enqueue()
    drain()
    run.notify("approval")
    drain()
    assert [(m.text or m.kind, m.attempt, m.step) for m in run.messages()] == [
        ("begun", 1, None),
        ("text", 1, "draft"),
        ("text", 2, "draft"),
        ("needs approval", 2, None),
        ("approved", 2, None),
    ]


def test_a_run_starts_over_with_new_arguments_and_keeps_its_notifications(jobs, drain):
    echo, keys = jobs.job(repr), []

    @jobs.job
    def loop(total=0):
        assert (current_run.attempt, current_run.checkpoint) == (1, None)
        current_run.step("key", lambda: keys.append(current_run.step_key))
        if (number := current_run.wait_for("number")) is None:
            return total
        current_run.gather("echo", [echo.prepare(number)])
        current_run.save_checkpoint(1)
        return current_run.start_over(total=total + number)

    run = loop.using(name="loop").enqueue()
    for number in (1, 2, None):
        run.notify("number", number)
    drain()
    assert (run.refresh().result, run.kwargs, len(run.steps())) == (3, {"total": 3}, 2)
    assert (len(set(keys)), jobs.runs.count(parent=run), jobs.runs.count(job=echo)) == (3, 0, 2)


def test_a_finished_run_goes_on_from_a_step(jobs, drain):
    echo, calls = jobs.job(repr), []

    def note(name):
        calls.append((name, current_run.step_key))

    @jobs.job
    def order():
        current_run.step("reserve", note, "reserve")
        current_run.step("pay", lambda: current_run.step("charge", note, "charge"))
        return current_run.gather("mails", [echo.prepare(len(calls))]).results()

    run = order.enqueue()
    assert not run.retry(from_step="charge")
    drain()
    with pytest.raises(NotFound, match="Did you mean 'charge'"):
        run.retry(from_step="chrage")
    assert (run.retry(from_step="charge"), run.result) == (True, None)
    drain()
    assert [name for name, _ in calls] == ["reserve", "charge", "charge"]
    assert (run.refresh().result, len(set(calls))) == (["3"], 3)


@pytest.mark.sqlite_only
def test_progress_does_not_go_back_in_a_replay(jobs, drain):
    @jobs.job
    def flow():
        current_run.progress(5, 10)
        current_run.step("most", current_run.progress, 9, 10)
        for _ in range(2):
            current_run.wait_for("go")
        current_run.progress(10, 10)

    run, seen = flow.enqueue(), []
    for _ in range(3):
        drain()
        seen.append(run.refresh().progress.done)
        run.notify("go")
    assert seen == [9, 9, 10]


@pytest.mark.sqlite_only
def test_an_inner_step_whose_name_keeps_changing_is_not_retried_without_end(jobs, drain):
    names = iter(range(20))

    @jobs.job(attempts=2, retry_in=0)
    def flow():
        current_run.step("outer", lambda: current_run.step(f"try {next(names)}", int, "no number"))

    run = flow.enqueue()
    drain()
    assert (run.refresh().state, next(names)) == ("failed", 3)
