import asyncio
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from flask import Flask, g, has_request_context
from flask_sqlalchemy import SQLAlchemy

from flask_jobs import JobScheduler, JobsError, NotFound, Retry, RunFailed, current_run
from flask_jobs.testing import JobTester
from tests.support.processes import child_environment


@pytest.fixture
def app(make_app, tmp_path):
    return make_app(f"sqlite:///{tmp_path / 'real.sqlite3'}", JOBS_MODE="request")


def test_a_day_of_schedules_and_retries_needs_no_thread_or_real_database(
    jobs, job_tester, client, tmp_path
):
    job_tester.now = start = datetime(2030, 1, 1, 0, 30, tzinfo=UTC)
    tries = []

    @jobs.hourly
    def sweep():
        return current_run.scheduled_for

    @jobs.job(retry_in=["10m", "2h"], attempts=3)
    def flaky():
        tries.append(job_tester.now - start)
        raise OSError

    threads = set(threading.enumerate())
    run = flaky.enqueue()
    client.get("/")
    finished = job_tester.advance("25h")

    slots = [start + timedelta(minutes=30, hours=hour) for hour in range(25)]
    assert [done.result for done in finished if done.job == "sweep"] == slots
    assert tries == [timedelta(0), timedelta(minutes=10), timedelta(minutes=130)]
    assert finished[finished.index(run)].state == "failed"
    assert job_tester.now == start + timedelta(hours=25)
    assert set(threading.enumerate()) <= threads
    assert not (tmp_path / "real.sqlite3").exists()


def test_enqueued_lists_waiting_runs_until_they_are_drained(jobs, job_tester):
    echo, other = jobs.job(repr), jobs.job(ascii)
    first, later = echo.enqueue(1), echo.using(delay="1h").enqueue(2)
    third = other.enqueue(3)

    assert [run.args for run in job_tester.enqueued(echo)] == [(1,), (2,)]
    assert job_tester.drain() == [first, third]
    assert job_tester.enqueued() == [later]
    assert job_tester.advance("1h") == [later]


def test_a_job_does_not_see_the_context_that_pytest_flask_pushed(jobs, job_tester):
    g.user = "the test's"

    @jobs.job
    def look():
        return has_request_context(), "user" in g

    look.enqueue()
    assert job_tester.drain()[0].result == (False, False)


def test_sleeps_are_passed_over_but_count_towards_the_timeout(jobs, job_tester):
    @jobs.job(timeout="1h", attempts=1)
    def nap(duration):
        current_run.sleep(duration)

    nap.enqueue_many([("50m",), ("70m",)])
    assert [run.error for run in job_tester.drain()] == [None, "It timed out after 1h."]


def test_a_timeout_interrupts_an_await(jobs, job_tester):
    @jobs.job(timeout=0.05, attempts=1)
    async def hang():
        await asyncio.sleep(20)

    hang.enqueue()
    assert "timed out" in job_tester.drain()[0].error


def test_a_start_of_the_app_can_be_acted_out(jobs, job_tester):
    @jobs.on("application_start")
    def warm_up(): ...

    assert job_tester.drain() == []
    assert [run.job for run in job_tester.start_application()] == ["warm_up"]


def test_advance_waits_out_a_rate_limit(jobs, job_tester):
    jobs.job(repr, rate="2/m").enqueue_many([(n,) for n in range(5)])
    assert [len(job_tester.advance(step)) for step in ("59s", "1s", "1h")] == [2, 2, 1]


def test_each_test_starts_empty_on_a_given_test_database(jobs, app, database_url):
    app.config["JOBS_TEST_DATABASE_URL"] = database_url
    job = jobs.job(repr)
    for _ in range(2):
        tester = JobTester(app)
        run = job.enqueue(1)
        assert tester.enqueued() == [run]
        tester.close()


def test_among_several_apps_the_tested_one_is_meant(jobs, make_app):
    make_app("sqlite:///earlier")
    tester = JobTester(make_app("sqlite:///later"))
    run = jobs.job(repr).enqueue(1)
    with pytest.raises(JobsError, match="drain"):
        run.wait()
    assert tester.drain() == [run]


def test_an_async_test_can_run_an_async_job(jobs, job_tester):
    @jobs.job
    async def fetch():
        await asyncio.sleep(0)
        return current_run.attempt

    async def async_test():
        fetch.enqueue()
        return job_tester.drain()

    assert [run.result for run in asyncio.run(async_test())] == [1]


def test_the_tester_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; from flask_jobs.testing import JobTester"
    assert subprocess.run([sys.executable, "-c", code], env=child_environment()).returncode == 0


def test_a_forgotten_commit_on_a_database_in_memory_is_named():
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db, _ = SQLAlchemy(app), JobScheduler(app)
    with app.app_context(), closing(JobTester(app)) as tester:
        db.session.execute(db.text("CREATE TABLE users (id)"))
        db.session.execute(db.text("INSERT INTO users VALUES (1)"))
        with pytest.warns(UserWarning, match="Commit before you run jobs"):
            tester.drain()


@pytest.fixture
def tester(jobs, make_app):
    with closing(JobTester(make_app(None), now=datetime(2030, 1, 1, 12, tzinfo=UTC))) as tester:
        yield tester


@pytest.mark.parametrize(
    ("work", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: current_run.step("divide", divmod, 1, 0), ZeroDivisionError),
        (lambda: sys.exit(3), SystemExit),
        (lambda: current_run.sleep("2h"), RunFailed),
        (lambda: [current_run.step("twice", int) for _ in "ab"], RunFailed),
    ],
)
def test_raise_errors_fails_the_test_at_a_jobs_first_error(jobs, tester, work, error):
    run = jobs.job(work, name="work", timeout="1h").enqueue()
    with pytest.raises(error):
        tester.advance("1d", raise_errors=True)
    assert run.refresh().attempts == 1


def test_raise_errors_lets_a_job_ask_for_a_retry(jobs, tester):
    @jobs.job
    def poll():
        if current_run.attempt == 1:
            raise Retry

    poll.enqueue()
    assert [run.state for run in tester.advance("1m", raise_errors=True)] == ["succeeded"]


def test_only_leaves_other_jobs_and_schedules_alone(jobs, tester):
    report = jobs.daily(lambda: None, name="report")
    noise = jobs.minutely(lambda: None, name="noise")
    waiting = noise.enqueue()
    assert [run.job for run in tester.advance("7d", only=[report])] == ["report"] * 7
    assert jobs.runs.list(job=noise) == tester.enqueued() == [waiting]
    assert tester.drain()[0] == waiting
    with pytest.raises(NotFound, match="Did you mean 'report'"):
        tester.drain(only="reprot")


def test_only_includes_the_jobs_that_are_gathered(jobs, tester):
    part = jobs.job(lambda: 1, name="part")
    whole = jobs.job(lambda: current_run.gather("all", [part.prepare()]).results(), name="whole")
    whole.enqueue()
    assert [run.result for run in tester.drain(only=whole)] == [1, [1]]
