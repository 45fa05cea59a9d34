"""`wait`, `wait_for`, `notify` and `Snooze`, on both databases."""

import asyncio
from contextlib import contextmanager
from datetime import timedelta

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from flask_jobs import Snooze, current_run, job_retrying
from flask_jobs.client import commands
from flask_jobs.testing import JobTester
from tests.support import driver


@pytest.fixture
def tester(shop):
    shop.config["JOBS_TEST_DATABASE_URL"] = shop.config["JOBS_DATABASE_URL"]
    yield (tester := JobTester(shop))
    tester.close()


def reason(shop, run):
    return driver.reason(shop, run.refresh()).text


@pytest.mark.sqlite_only
@pytest.mark.parametrize("plan", ["pro", None])
def test_a_flow_goes_through_its_waits(jobs, shop, tester, plan):
    done, retried = [], []

    @contextmanager
    def tidy():
        try:
            yield
        finally:
            done.append("left")
            current_run.step("tidy", done.append, "tidied")

    @jobs.job(attempts=1, concurrency=1, timeout="1m")
    def onboard():
        current_run.step("welcome", done.append, "welcomed")
        try:
            with tidy():
                chosen = current_run.wait_for("activated", timeout="3d")
        except TimeoutError:
            chosen = "nudged"
        current_run.wait("first week", "7d")
        return chosen

    run, began = onboard.enqueue(), tester.now
    with job_retrying.connected_to(lambda app, run: retried.append(run)):
        tester.advance("1d")
        assert (run.refresh().state, done) == ("queued", ["welcomed", "left"])
        assert (
            reason(shop, run)
            == "It waits for the notification 'activated', for another 2d at most."
        )
        assert not run.retry()
        assert not plan or run.notify("activated", plan)
        assert tester.advance("10d") == [run]

    assert (run.refresh().result, run.attempts, retried) == (plan or "nudged", 1, [])
    assert run.finished_at - began == timedelta(days=8 if plan else 10)
    assert done == ["welcomed", "left", "left", "tidied", "left"]
    assert [attempt.ending for attempt in run.history()] == ["succeeded"]
    assert not run.notify("activated")


@pytest.mark.sqlite_only
def test_notifications_are_read_once_each_and_in_order_whenever_they_come(jobs, tester):
    @jobs.job
    def collect():
        values = [current_run.wait_for("vote")]
        try:
            values.append(current_run.wait_for("vote"))
        finally:  # As the run begins to wait.
            if len(values) == 1 and not sent:
                sent.append(run.notify("vote", "during"))
        return [*values, current_run.wait_for("vote")]

    run, sent = collect.enqueue(), []
    run.notify("other", 0)
    run.notify("vote", "before")
    assert tester.drain() == []
    run.notify("vote", "after")
    assert [run.result for run in tester.drain()] == [["before", "during", "after"]]


def test_an_operator_ends_a_wait_early(jobs, tester):
    @jobs.job
    async def flow():
        await current_run.wait_async("nap", tester.now + timedelta(days=1))
        async with asyncio.TaskGroup() as group:
            group.create_task(current_run.wait_for_async("approval"))

    run = flow.enqueue()
    assert not run.end_wait()
    tester.drain()
    assert (run.end_wait(2), run.end_wait(1)) == (False, True)
    tester.drain()
    assert run.end_wait()
    tester.advance("1d")
    assert [step.state for step in run.steps()] == ["succeeded", "timed out"]

    assert run.retry()  # From the wait that timed out.
    tester.drain()
    run.notify("approval")
    assert [run.state for run in tester.drain()] == ["succeeded"]


def test_snoozing_uses_no_attempt(jobs, shop, tester):
    calls = []

    @jobs.job(attempts=1)
    def poll():
        calls.append(current_run.attempt)
        if len(calls) < 4:
            raise Snooze("1m")

    run = poll.enqueue()
    tester.drain()
    assert reason(shop, run) == "It has snoozed, and is due in 1m."
    assert (tester.advance("3m"), calls) == ([run], [1] * 4)


@pytest.mark.sqlite_only
def test_a_job_that_fails_each_time_it_begins_to_wait_runs_out_of_attempts(jobs, tester):
    @jobs.job(attempts=3, retry_in=1)
    def flow():
        try:
            current_run.wait("nap", "1d")
        finally:
            raise OSError

    flow.enqueue()
    assert [(run.state, run.attempts) for run in tester.advance("1m")] == [("failed", 3)]


def test_a_waiting_run_gives_way_to_no_slot_and_is_no_held_event(jobs, tester):
    @jobs.on("sold")
    @jobs.every("1h", retry_in="90m", attempts=2)
    def flow():
        current_run.wait_for("go")
        current_run.step("flaky", lambda: 1 / (current_run.attempt - 1))

    [by_event] = jobs.emit("sold")
    tester.advance("2h")
    [by_slot] = jobs.runs.list(schedule="flow", state="queued")
    jobs.schedules.resume("flow-2")
    assert by_event.refresh().record.claims == 1
    by_slot.notify("go")
    tester.advance("2h")
    assert by_slot.refresh().state == "succeeded"


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_notification_with_a_session_depends_on_its_commit(
    jobs, drain, database_url, tmp_path, is_shared
):
    url = database_url.replace("postgresql://", "postgresql+psycopg://")
    engine = create_engine(url if is_shared else f"sqlite:///{tmp_path / 'app.sqlite3'}")
    flow = jobs.job(lambda: [current_run.wait_for("paid") for _ in "12"], name="flow")
    jobs.runs.list()
    with Session(engine) as session:
        (run := flow.using(session=session).enqueue()).notify("paid", 1, session=session)
        session.commit()
        drain()
        assert run.notify("paid", "rolled back", session=session)
        session.rollback()
        run.notify("paid", 2, session=session)
        session.commit()
        drain()
        assert not run.notify("paid", 3, session=session)
        session.rollback()
    engine.dispose()
    assert run.refresh().result == [1, 2]


@pytest.mark.sqlite_only
def test_a_step_beside_a_wait_in_a_task_group_executes_once(jobs, tester):
    calls = []

    async def charge():
        calls.append("charge")
        await asyncio.sleep(0.2)

    @jobs.job
    async def order():
        async with asyncio.TaskGroup() as group:
            group.create_task(current_run.step_async("charge", charge))
            while not calls:
                await asyncio.sleep(0.01)
            group.create_task(current_run.wait_async("cooling off", "1h"))

    run = order.enqueue()
    tester.advance("1h")
    assert (run.refresh().state, calls) == ("succeeded", ["charge"])


@pytest.mark.sqlite_only
def test_two_waits_side_by_side_are_refused(jobs, tester):
    @jobs.job
    async def vote():
        waits = [asyncio.create_task(current_run.wait_for_async(t)) for t in ("yes", "no")]
        await asyncio.gather(*waits, return_exceptions=True)

    run = vote.enqueue()
    tester.drain()
    assert "side by side" in run.refresh().error


@pytest.mark.sqlite_only
def test_a_run_hears_of_a_topic_that_only_its_new_code_waits_for(jobs, tester):
    topics = ["approval"]
    run = jobs.job(lambda: current_run.wait_for(topics[0]), name="ask").enqueue()
    tester.drain()
    topics[0] = "decision"
    run.notify("decision", "yes")
    tester.drain()
    assert run.refresh().result == "yes"


@pytest.mark.sqlite_only
def test_a_notification_after_the_timeout_is_late_and_the_timeout_is_final(jobs, tester):
    offer = jobs.job(lambda: current_run.wait_for("accepted", "1h"), name="offer")
    run = offer.enqueue()
    tester.drain()
    offer.pause()
    tester.advance("3d")
    assert run.notify("accepted") is False
    offer.resume()
    tester.advance("1d")
    assert (run.refresh().state, run.attempts) == ("failed", 1)
    run.retry()
    tester.drain()
    assert run.refresh().state == "succeeded"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("with_session", [False, True])
def test_notify_says_whether_it_was_in_time_and_a_late_one_is_kept(jobs, tester, with_session):
    @jobs.job
    def order():
        try:
            return current_run.wait_for("paid", "1h")
        except TimeoutError:
            current_run.wait("reminder", "1d")
            return "late", current_run.wait_for("paid", "1h")

    def pay(run, value):
        with Session(create_engine("sqlite://")) as session, session.begin():
            return run.notify("paid", value, session=session if with_session else None)

    prompt, slow = order.enqueue_many([(), ()])
    tester.drain()
    order.pause()
    assert pay(prompt, 1) is True
    tester.advance("2h")
    assert pay(prompt, 2) is True  # Its wait has an answer, and so has not timed out.
    order.resume()
    tester.drain()
    assert pay(slow, 3) is False
    tester.advance("2d")
    assert (prompt.refresh().result, slow.refresh().result) == (1, ("late", 3))


@pytest.mark.sqlite_only
def test_a_waiting_run_holds_no_place_under_concurrency(jobs, tester):
    flow = jobs.job(lambda: current_run.wait_for("go"), name="flow", concurrency=1)
    first, second = flow.enqueue_many([(), ()])
    tester.drain()
    second.notify("go")

    assert tester.drain() == [second]
    assert first.refresh().state == "queued"


@pytest.mark.sqlite_only
def test_the_reason_for_a_wait_names_a_pause_too(jobs, shop, tester):
    flow = jobs.job(lambda: current_run.wait("rest", "1h"), name="flow")
    run = flow.enqueue()
    follower = flow.using(after=run, when="finished").enqueue()
    tester.drain()
    assert reason(shop, follower) == "It starts once another run has finished."

    flow.pause()
    assert reason(shop, run) == "It waits at 'rest' for another 1h. The job 'flow' is paused."


@pytest.mark.sqlite_only
def test_notify_all_reaches_each_unfinished_run_that_matches(jobs, drain, monkeypatch):
    monkeypatch.setattr(commands, "_BATCH", 2)

    @jobs.job
    def follow(topic, timeout=None):
        return [current_run.wait_for(topic, timeout), current_run.wait_for(topic, "1d")]

    waiting = follow.enqueue_many([("restocked",), ("restocked", "1h")] * 2)
    other, cancelled = follow.enqueue("paid"), follow.enqueue("restocked")
    drain()
    cancelled.cancel()
    unstarted = follow.enqueue("restocked")

    assert jobs.runs.notify_all("restocked", 1, waiting_for="restocked") == 4
    assert jobs.runs.notify_all("restocked", 2, job=follow) == 6
    assert jobs.runs.notify_all("restocked", state="cancelled") == 0
    drain()
    assert [run.refresh().result for run in waiting] == [[1, 2]] * 4
    assert [step.result for step in unstarted.steps()] == [2, None]
    assert other.refresh().state == "queued"
