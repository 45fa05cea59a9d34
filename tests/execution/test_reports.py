import logging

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
