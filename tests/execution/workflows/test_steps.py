"""`current_run.step`, on both databases."""

import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta

import pytest
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, text

from flask_jobs import Ending, Fail, JobsError, Retry, Snooze, StepFailed, current_run
from flask_jobs.execution.claim import current_claim
from flask_jobs.model import limits
from flask_jobs.store import stats
from tests.support import driver
from tests.support.waiting import wait_until


@dataclass
class Receipt:
    total: int


def test_a_stored_step_is_not_executed_again_and_gives_the_same_value(jobs, drain):
    calls, seen = [], []

    def charge(total) -> Receipt:
        calls.append(total)
        return Receipt(total)

    @jobs.job(retry_in=0)
    def order():
        seen.append(
            [current_run.step("charge", charge, total=5), current_run.step("long", list, "x" * 999)]
        )
        if len(seen) == 1:
            raise ConnectionError

    run = order.enqueue()
    drain()

    assert (calls, seen) == ([5], [[Receipt(5), ["x"] * 999]] * 2)
    charged, long = run.steps()
    assert (charged.name, charged.result, len(long.result)) == ("charge", {"total": 5}, 999)
    assert charged.started_at <= charged.finished_at <= long.finished_at
    assert order() is None  # Called directly, a step just calls.
    assert calls == [5, 5]


def test_attempts_count_the_failures_since_the_last_new_step(jobs, drain):
    calls = []

    def flaky(name):
        calls.append(name)
        if calls.count(name) < 2 or name == "c":
            raise ConnectionError(name)

    @jobs.job(attempts=2, retry_in=0)
    def flow():
        for name in "abc":
            current_run.step(name, flaky, name)

    run = flow.enqueue()
    drain()
    assert calls == [*"aabbcc"]
    assert run.refresh().error == "StepFailed: The step 'c' failed with ConnectionError: c"
    assert "in flaky" in run.history()[-1].traceback


def test_a_failure_that_was_caught_is_raised_again_even_after_a_retry_by_hand(jobs, drain):
    calls, broken = [], ["ship"]

    def call(name):
        calls.append(name)
        if name in ("coupon", *broken):
            raise ValueError(name)

    @jobs.job(attempts=3, retry_in=0)
    def order():
        with pytest.raises(StepFailed, match="'coupon' failed with ValueError: coupon"):
            current_run.step("coupon", call, "coupon")
        try:
            current_run.step("ship", call, "ship")
        except StepFailed:
            current_run.step("apologise", call, "apologise")
            raise

    run = order.enqueue()
    drain()
    assert (run.refresh().state, calls) == ("failed", [*["coupon"] * 3, *["ship"] * 3, "apologise"])

    broken.clear()
    run.retry()
    drain()
    assert (run.refresh().state, calls[7:]) == ("failed", [])


@pytest.mark.sqlite_only
def test_steps_are_matched_by_name_when_the_code_changes(jobs, drain, clock):
    names = ["a", "b", "pause"]

    @jobs.job
    def flow():
        return [current_run.step(n, str, f"{n} {len(names)}") for n in names] + [
            current_run.wait("end", 5)
        ]

    run = flow.enqueue()
    drain()
    names[:] = ["new", "b", "a", "more"]
    clock.now += timedelta(seconds=5)
    drain()
    assert run.refresh().result == ["new 4", "b 3", "a 3", "more 4", None]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("raised", "stage", "attempts"),
    [(Retry(after="1h"), "later", 1), (Fail("no"), "failed", 1), (Snooze("1h"), "later", 0)],
)
def test_the_jobs_own_exceptions_pass_through_a_step(jobs, drain, raised, stage, attempts):
    def throw():
        raise raised

    run = jobs.job(lambda: current_run.step("one", throw), name="flow").enqueue()
    drain()
    assert (run.refresh().record.stage, run.attempts) == (stage, attempts)


def swallowing():
    try:
        current_run.wait("nap", "1h")
    except BaseException:  # noqa: BLE001
        return


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: [current_run.step("a", int) for _ in "12"], "The name 'a' is used twice"),
        (lambda: current_run.step("a", object), "Cannot store the result of the step 'a'"),
        (
            lambda: current_run.step("a", current_run.wait, "b", 1),
            "wait 'b' is inside the step 'a'",
        ),
        (lambda: current_run.step("a", asyncio.sleep, 0), "Use await step_async"),
        (lambda: current_run.gather("a", [1]), "needs calls from job.prepare"),
        (lambda: [current_run.step(str(n), int) for n in range(4)], "over the limit of 3 steps"),
        (swallowing, "swallowed the exception that suspends it at 'nap'"),
    ],
)
def test_a_mistake_fails_the_run_at_once_and_is_named(jobs, drain, monkeypatch, misuse, message):
    monkeypatch.setattr(limits, "STEPS", 3)

    @jobs.job
    def flow():
        try:
            misuse()
        except Exception:  # noqa: BLE001
            return "went past it"

    run = flow.enqueue()
    drain()
    assert (run.refresh().state, run.attempts) == ("failed", 1)
    assert message in run.error


def test_a_wait_in_a_direct_call_is_refused():
    with pytest.raises(JobsError, match="needs a run"):
        current_run.wait("nap", "1h")


@pytest.mark.sqlite_only
def test_a_worker_that_has_lost_the_run_stores_no_step_and_goes_no_further(jobs, shop, drain):
    reached = []

    def work():
        if (claims := current_claim.get().run.claims) == 1:
            driver.rescue(shop)
        return claims

    run = jobs.job(lambda: reached.append(current_run.step("one", work)), name="flow").enqueue()
    drain()
    assert (reached, [step.result for step in run.steps()]) == ([2], [2])


@pytest.mark.sqlite_only
def test_steps_side_by_side_are_stored_or_tried_again_each_by_itself(jobs, drain):
    calls = []

    async def fetch(name, seconds):
        calls.append(name)
        await asyncio.sleep(seconds)
        if calls == ["slow", "flaky"] or calls == ["flaky", "slow"]:
            assert name == "slow"
        return name

    @jobs.job(retry_in=0)
    async def flow():
        async def chain():
            await current_run.step_async("slow", fetch, "slow", 0.1)
            return await current_run.step_async("plain", str, "after")

        return await asyncio.gather(chain(), current_run.step_async("flaky", fetch, "flaky", 0.02))

    run = flow.enqueue()
    drain()
    assert (run.refresh().result, sorted(calls)) == (["after", "flaky"], ["flaky", "flaky", "slow"])


@pytest.mark.sqlite_only
def test_a_plain_step_of_an_async_job_is_stored_although_the_run_is_stopped(jobs, drain):
    charges = []

    def charge():
        current_claim.get().stop(Ending.INTERRUPTED)
        time.sleep(0.05)
        charges.append("charged")

    @jobs.job
    async def flow():
        await current_run.step_async("charge", charge)
        return await current_run.step_async("ship", lambda: asyncio.sleep(0, "shipped"))

    run = flow.enqueue()
    drain()
    assert (run.refresh().result, charges) == ("shipped", ["charged"])
    assert [attempt.ending for attempt in run.history()] == ["interrupted", "succeeded"]


def test_a_job_may_write_again_once_it_has_rolled_back_a_failed_step(
    jobs, make_app, tmp_path, drain, database_url
):
    app = make_app(database_url, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / 'app.sqlite3'}")
    db = SQLAlchemy(app)

    class Row(db.Model):
        name = db.Column(db.String, primary_key=True)

    def ship():
        db.session.add(Row(name="shipped"))
        raise OSError

    @jobs.job(attempts=1)
    def flow():
        try:
            current_run.step("ship", ship)
        except StepFailed:
            db.session.rollback()
            db.session.add(Row(name="refunded"))
            current_run.step("refund", db.session.commit)

    with app.app_context():
        db.create_all()
        flow.enqueue()
        drain(app)
        assert db.session.scalars(db.select(Row.name)).all() == ["refunded"]


@pytest.mark.parametrize("how", ["add", "flush", "statement", "enqueue", "before a wait", "fail"])
def test_uncommitted_writes_fail_the_run_and_name_the_step(
    jobs, make_app, tmp_path, drain, database_url, how
):
    app = make_app(database_url, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / 'app.sqlite3'}")
    db = SQLAlchemy(app)

    class Row(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    def harmless():
        db.session.add(Row())
        db.session.commit()
        savepoint = db.session.begin_nested()
        db.session.execute(text("UPDATE row SET id = id"))
        savepoint.rollback()
        return db.session.get(Row, 1).id

    def write():
        if how == "statement":
            db.session.execute(text(" delete FROM row"))
        elif how == "enqueue":
            flow.using(session=db.session).enqueue()
        else:
            db.session.add(Row())
        if how == "flush":
            db.session.flush()
        assert how != "fail"

    @jobs.job(attempts=1)
    def flow():
        current_run.step("harmless", harmless)
        if how == "before a wait":
            write()
            current_run.wait("careless", "1h")
        try:
            current_run.step("careless", write)
        except StepFailed:
            current_run.step("apologise", db.session.commit)

    with app.app_context():
        db.create_all()
        run = flow.enqueue()
        drain(app)
        db.engine.dispose()
    assert "'careless'" in run.refresh().error
    assert "not committed" in run.error
    succeeded = [step.name for step in run.steps() if step.state == "succeeded"]
    assert (run.state, succeeded) == ("failed", ["harmless"])


def test_a_step_is_not_blamed_for_what_one_beside_it_is_about_to_commit(
    jobs, make_app, tmp_path, drain, database_url
):
    app = make_app(database_url, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path / 'app.sqlite3'}")
    db, written = SQLAlchemy(app), asyncio.Event()

    async def write():
        db.session.execute(text("CREATE TABLE row (id integer)"))
        db.session.execute(text("INSERT INTO row VALUES (1)"))
        written.set()
        await asyncio.sleep(0.1)
        db.session.commit()

    @jobs.job
    async def flow():
        step = current_run.step_async
        await asyncio.gather(step("other", written.wait), step("write", write))

    with app.app_context():
        run = flow.enqueue()
    drain(app)
    assert run.refresh().state == "succeeded"


@pytest.mark.sqlite_only
def test_a_forgotten_commit_is_noticed_with_plain_sqlalchemy_too(jobs, shop, tmp_path, drain):
    jobs.use_outbox(engine := create_engine(f"sqlite:///{tmp_path / 'app.sqlite3'}"))
    with engine.connect() as connection:
        connection.execute(text("CREATE TABLE orders (id)"))

        def write():
            connection.rollback()
            connection.execute(text("INSERT INTO orders VALUES (1)"))

        plain = jobs.job(write).enqueue()
        in_steps = jobs.job(lambda: current_run.step("write", write), name="flow").enqueue()
        drain()
    assert "The job returned with database writes" in plain.refresh().error
    assert "'write' returned with database writes" in in_steps.refresh().error


@pytest.mark.sqlite_only
def test_the_log_record_of_a_failed_step_points_at_the_apps_line(jobs, drain, caplog):
    jobs.job(lambda: current_run.step("divide", lambda: 1 / 0), name="flow").enqueue()
    drain()
    assert [record.pathname for record in caplog.records] == [__file__]


@pytest.mark.sqlite_only
def test_a_step_is_listed_while_it_runs_and_after_its_attempt_was_cut_short(jobs, start_worker):
    tries = []

    def convert():
        tries.append(True)
        if len(tries) == 1:
            raise ConnectionError
        current_run.sleep(60)

    @jobs.job(retry_in=0)
    def flow():
        current_run.step("fetch", int)
        current_run.step("convert", convert)

    start_worker()
    run = flow.enqueue()
    wait_until(lambda: len(tries) == 2 and run.steps()[-1].state == "running")
    run.cancel()
    assert [(step.state, step.error) for step in run.wait(30).steps()] == [
        ("succeeded", None),
        ("interrupted", "It was cancelled."),
    ]


def test_a_workflow_counts_all_its_work_and_none_of_its_waiting(jobs, shop, drain, clock):
    def work(seconds):
        clock.now += timedelta(seconds=seconds)
        current_claim.get().started_at -= seconds

    @jobs.job
    def flow():
        current_run.step("first", work, 12)
        current_run.wait("nap", "1h")
        current_run.step("second", work, 3)

    run, began = flow.enqueue(), clock.now
    drain()
    clock.now += timedelta(hours=1)
    drain()
    assert run.refresh().started_at == began
    assert run.duration.total_seconds() == pytest.approx(15, abs=0.1)
    figures = shop.extensions["jobs"].database.read(stats.total)
    assert figures.duration.percentile(50) == pytest.approx(15, abs=0.1)


@pytest.mark.sqlite_only
def test_the_job_cannot_catch_a_snooze_in_a_step_or_a_result_that_no_longer_fits(jobs, drain):
    calls, result_type = [], [int]

    def poll():
        calls.append("poll")
        if len(calls) == 1:
            raise Snooze(0)
        return 5

    @jobs.job
    def order():
        try:
            current_run.using(returns=result_type[0]).step("poll", poll)
        except Exception:  # noqa: BLE001
            current_run.step("refund", calls.append, "refund")
        current_run.wait_for("shipped")

    run = order.enqueue()
    drain()
    result_type[0] = Receipt
    run.notify("shipped")
    drain()
    assert (calls, run.refresh().state) == (["poll", "poll"], "failed")


@pytest.mark.sqlite_only
def test_after_a_retry_from_a_wait_the_same_event_may_answer_it_again(jobs, drain):
    run = jobs.job(lambda: current_run.wait_for("paid"), name="order").enqueue()
    for value in (1, 2):
        run.notify("paid", value, once="evt_1")
        drain()
        assert (run.refresh().result, run.retry(from_step="paid")) == (value, True)
