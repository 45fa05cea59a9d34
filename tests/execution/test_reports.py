import logging
import time
from datetime import timedelta

import pytest

from flask_jobs import current_run
from flask_jobs.execution import reports
from flask_jobs.model.runs import MessageRecord

pytestmark = pytest.mark.sqlite_only


def test_a_finalizer_may_log_while_a_message_is_being_added(jobs, start_worker, monkeypatch):
    class Connection:
        def __del__(self):
            logging.getLogger("library").warning("unclosed")

    garbage = [Connection()]

    def collect_and_make(*fields):
        garbage.clear()
        return MessageRecord(*fields)

    monkeypatch.setattr(reports, "MessageRecord", collect_and_make)
    run = jobs.job(lambda: current_run.log("begun"), name="work").enqueue()
    start_worker()
    assert sorted(message.text for message in run.wait(30).messages()) == ["begun", "unclosed"]


def test_a_first_message_and_step_have_their_own_time_and_not_that_of_the_start(
    jobs, drain, monkeypatch
):
    @jobs.job
    def slow():
        monkeypatch.setattr("flask_jobs.clock.monotonic", lambda: time.monotonic() + 600)
        current_run.log("halfway")
        current_run.step("finish", list)

    run = slow.enqueue()
    drain()
    [message], [step] = run.messages(), run.steps()
    for moment in (message.at, step.started_at):
        assert moment - run.enqueued_at > timedelta(seconds=599)


def test_under_a_test_clock_messages_and_steps_go_by_it(jobs, clock, drain):
    run = jobs.job(lambda: current_run.step("say", current_run.log, "hello"), name="say").enqueue()
    drain()
    [message], [step] = run.messages(), run.steps()
    assert {message.at, step.started_at, step.finished_at} == {clock.now}
