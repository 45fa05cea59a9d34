import asyncio
import contextvars
import logging
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from blinker import Signal
from flask import current_app, g

import flask_jobs
from flask_jobs import Fail, InvalidArguments, InvalidValue, Retry, current_run
from flask_jobs.model import limits
from tests.support.waiting import wait_until


def waits(run, clock, drain):
    """The seconds between a run's attempts, until it finishes."""
    found = []
    drain()
    while not run.refresh().finished:
        found.append((run.run_at - clock.now).total_seconds())
        clock.now = run.run_at + timedelta(microseconds=1)
        drain()
    return found


@pytest.mark.sqlite_only
def test_by_default_a_run_gets_five_attempts_ever_further_apart(jobs, clock, drain):
    @jobs.job
    def broken():
        raise ValueError("no such order")

    found = waits(run := broken.enqueue(), clock, drain)
    assert found == [pytest.approx(seconds, rel=0.26) for seconds in (5, 20, 80, 320)]
    assert (run.state, run.attempts, run.error) == ("failed", 5, "ValueError: no such order")
    assert [(attempt.number, attempt.ending) for attempt in run.history()] == [
        (number, "failed") for number in range(1, 6)
    ]


@pytest.mark.sqlite_only
def test_the_last_of_a_list_of_waits_repeats_and_success_clears_the_error(jobs, clock, drain):
    @jobs.job(retry_in=["1m", "1h"])
    def flaky():
        if current_run.attempt < 4:
            raise OSError

    assert waits(run := flaky.enqueue(), clock, drain) == [60, 3600, 3600]
    assert (run.state, run.error, run.history()[-1].ending) == ("succeeded", None, "succeeded")


@pytest.mark.sqlite_only
def test_retry_and_fail_steer_the_run(jobs, clock, drain):
    @jobs.job
    def poll():
        raise Retry(after="10m") if current_run.attempt == 1 else Fail("gone for good")

    assert waits(run := poll.enqueue(), clock, drain) == [600]
    assert (run.state, run.error) == ("failed", "Fail: gone for good")


@pytest.mark.sqlite_only
def test_a_scheduled_job_may_ask_for_a_retry(jobs, clock, drain):
    @jobs.every("1d")
    def poll():
        raise Retry(after="10m")

    drain()
    assert waits(jobs.runs.list()[0], clock, drain) == [600] * 4


def test_a_traceback_shows_the_jobs_code_and_neither_ours_nor_any_locals(jobs, drain):
    @jobs.job(attempts=1)
    def broken(card):
        raise ValueError("declined")

    run = broken.enqueue("4111-1111")
    drain()
    traceback = run.refresh().history()[0].traceback
    assert 'raise ValueError("declined")' in traceback
    assert "4111" not in traceback
    assert "attempt.py" not in traceback


@pytest.mark.sqlite_only
def test_each_attempt_has_fresh_contexts_that_are_torn_down(jobs, shop, drain):
    variable, torn_down = contextvars.ContextVar("variable", default=None), []
    shop.teardown_appcontext(torn_down.append)

    @jobs.job(attempts=1)
    def look(fails):
        assert (g.get("left"), variable.get()) == (None, None)
        g.left = variable.set("over")
        if fails:
            raise KeyError

    look.enqueue_many([(False,), (True,), (False,)])
    drain()
    assert [type(error) for error in torn_down] == [type(None), KeyError, type(None)]


def test_around_run_wraps_every_attempt_in_order(jobs, drain):
    trace = []

    @jobs.around_run
    def tenant(run):
        g.tenant = run.meta["tenant"]
        try:
            yield
        finally:
            trace.append("tenant out")

    @jobs.around_run
    @contextmanager
    def span():
        trace.append(f"span in {current_run.meta['tenant']}")
        yield

    @jobs.job(attempts=1)
    def work():
        trace.append(g.tenant)
        raise OSError

    run = work.using(meta={"tenant": "acme"}).enqueue()
    drain()
    assert trace == ["span in acme", "acme", "tenant out"]
    assert run.refresh().error == "OSError"


def test_messages_and_logged_records_are_read_from_a_cursor_across_attempts(jobs, drain):
    @jobs.job(retry_in=0, attempts=2)
    def work():
        current_run.log(f"try {current_run.attempt}")
        current_run.message("row", number=1, took=timedelta(seconds=1))
        logging.getLogger("shop").warning("%d left", 3)
        raise OSError

    run = work.enqueue()
    drain()
    logging.getLogger("shop").warning("not the job's")
    found = [(m.id, m.kind, m.level, m.text, m.data) for m in run.messages(after=3)]
    assert found == [
        (4, "log", "INFO", "try 2", {}),
        (5, "row", "INFO", "", {"number": 1, "took": timedelta(seconds=1)}),
        (6, "log", "WARNING", "3 left", {}),
    ]
    assert len(run.messages()) == len(run.messages()) == 6


def test_a_flood_of_reports_is_bounded_marked_and_keeps_its_last_value(jobs, drain):
    @jobs.job
    def chatty():
        for number in range(1, 1_000_001):
            current_run.progress(number, 1_000_000)
        for number in range(limits.MESSAGES_PER_RUN + 5):
            current_run.log(number)
        current_run.log("x" * 1_000_000)

    run = chatty.enqueue()
    drain()
    marker, first, *_, last = messages = run.messages()
    assert (run.refresh().progress, run.progress.percent) == ((1_000_000, 1_000_000), 100)
    assert (len(messages), first.text) == (limits.MESSAGES_PER_RUN + 1, "6")
    assert "6 earlier messages were dropped" in marker.text
    assert "992,000 characters cut" in last.text


@pytest.mark.sqlite_only
def test_a_retry_resumes_from_the_checkpoint(jobs, drain):
    sent = []

    @jobs.job(retry_in=0)
    def newsletter():
        for reader in range(current_run.checkpoint or 0, 5):
            if (reader, current_run.attempt) == (3, 1):
                raise OSError
            sent.append(reader)
            current_run.save_checkpoint(reader + 1)

    newsletter.enqueue()
    drain()
    assert sent == [0, 1, 2, 3, 4]


def test_in_a_direct_call_current_run_only_logs(caplog):
    caplog.set_level(logging.INFO)
    current_run.log("purged 12")
    current_run.progress(1, 2), current_run.save_checkpoint(1), current_run.message("row")
    assert "purged 12" in caplog.text
    assert (bool(current_run), current_run.id, current_run.checkpoint) == (False, None, None)
    assert (current_run.scheduled_for, current_run.late, current_run.meta) == (None, False, {})
    with pytest.raises(InvalidValue, match="done"):
        current_run.progress(float("nan"))
    with pytest.raises(InvalidArguments, match="over the limit"):
        current_run.message("row", text="x" * 10_000)
    with pytest.raises(InvalidValue, match=r"Use current_run\.log"):
        current_run.message(" log", rows=1)


def test_signals_follow_the_stored_changes_in_order(jobs, shop, start_worker, signals_sent):
    @jobs.job(retry_in=0)
    def work():
        if current_run.attempt == 1:
            raise OSError
        current_run.log("done")
        current_run.progress(1)

    stop = start_worker()
    wait_until(lambda: signals_sent)
    work.using(delay="100ms").enqueue().wait(30)
    stop()
    assert [name for name in signals_sent if name != "scheduler_stopping"] == [
        *("scheduler_started", "job_enqueued", "job_started", "job_retrying", "job_started"),
        *("job_message", "job_progressed", "job_succeeded", "job_finished"),
    ]
    assert signals_sent.count("scheduler_stopping") == 1


@pytest.fixture
def signals_sent(shop):
    sent = []
    with ExitStack() as connections:
        for name in flask_jobs.__all__:
            if isinstance(signal := getattr(flask_jobs, name), Signal):

                def receive(sender, name=name, **_):
                    assert current_app._get_current_object() is sender
                    sent.append(name)

                connections.enter_context(signal.connected_to(receive, sender=shop))
        yield sent


@pytest.mark.sqlite_only
def test_an_async_receiver_hears_a_signal_that_an_async_job_causes(jobs, shop, drain):
    heard = []

    @jobs.job
    async def parent():
        jobs.send("mail", "hello")

    async def receiver(sender, run):
        await asyncio.sleep(0)
        heard.append((current_app.name, run.queue))

    run = parent.enqueue()
    with flask_jobs.job_enqueued.connected_to(receiver):
        drain()
    assert (run.refresh().state, heard) == ("succeeded", [("shop", "mail")])
