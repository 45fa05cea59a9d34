"""The process is out of threads for a moment."""

import threading

import pytest

from flask_jobs import job_started
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.mark.parametrize("kind", ["attempt", "signals", "heartbeat", "maintenance"])
def test_a_thread_that_cannot_start_costs_no_run_or_signal_and_leaves_no_other_behind(
    jobs, start_worker, monkeypatch, kind
):
    start, refusals = threading.Thread.start, [RuntimeError("can't start new thread")]
    threads, announced = [], []

    def start_or_refuse(thread):
        if thread.name == f"jobs-{kind}" and refusals:
            raise refusals.pop()
        start(thread)
        if thread.name.startswith("jobs-"):  # The database keeps one for as long as it is open.
            threads.append(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    run = jobs.job(repr).enqueue(1)
    with job_started.connected_to(lambda sender, run: announced.append(run)):
        stop = start_worker()
        assert run.wait(30).result == "1"
        stop()
    assert (announced, refusals) == ([run], [])
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
