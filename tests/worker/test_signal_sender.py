"""A signal reaches its receivers, or the log says that it did not."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flask_jobs import job_succeeded
from flask_jobs.client.signals import RunSignal
from flask_jobs.hosts.celery.workers import Workers
from flask_jobs.model.errors import DatabaseError
from flask_jobs.worker import signal_sender, worker
from flask_jobs.worker.signal_sender import SignalSender
from tests.support import driver
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def gate(shop, monkeypatch):
    """Holds up the receiver of `job_succeeded`, for which a shutdown has no time."""
    shop.config["JOBS_SHUTDOWN_TIMEOUT"] = 0
    monkeypatch.setattr(worker, "STOP_GRACE", 0.05)
    gate = threading.Event()
    with job_succeeded.connected_to(lambda sender, run: gate.wait(), shop):
        yield gate
        gate.set()


def unhandled(caplog):
    """Each count that was logged, with the runs that it names."""
    found = re.findall(r"had handled (\d+) of its signals .*Their runs: (.*)\.", caplog.text)
    return [(int(count), sorted(runs.split(", "))) for count, runs in found]


def test_a_shutdown_logs_the_waiting_signals_and_the_one_that_it_cuts_off(
    jobs, gate, start_worker, caplog
):
    runs = jobs.job(repr).enqueue_many([(1,)] * 3)
    stop = start_worker()
    wait_until(lambda: jobs.runs.count(state="succeeded") == 3)
    stop()
    assert unhandled(caplog) == [(3, sorted(run.id for run in runs))]
    assert "(3 job_succeeded)" in caplog.text


def test_so_does_the_shutdown_of_a_celery_task(jobs, shop, gate, caplog):
    run, workers = jobs.job(repr).enqueue(1), Workers()
    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(workers.work, shop.extensions["jobs"], "default", [], "task")
        run.wait(30)
        workers.ask_to_stop()
        task.result(30)
    assert unhandled(caplog) == [(1, [run.id])]


def test_a_shutdown_that_has_the_time_sends_everything_and_logs_nothing(
    jobs, shop, gate, start_worker, caplog
):
    shop.config["JOBS_SHUTDOWN_TIMEOUT"] = 60
    run, stop = jobs.job(repr).enqueue(1), start_worker()
    run.wait(30)
    gate.set()
    stop()
    assert caplog.text == ""


def test_a_tick_names_the_runs_that_hanging_receivers_keep_it_from(
    jobs, shop, gate, caplog, monkeypatch
):
    monkeypatch.setattr(signal_sender, "_HUNG_AFTER", 0.01)
    monkeypatch.setattr(signal_sender, "_MOST_THREADS", 2)
    runs = jobs.job(repr).enqueue_many([(1,)] * 3)
    driver.tick(shop)
    assert len(re.findall(r"job_succeeded for run \S+ is hanging", caplog.text)) == 2
    assert unhandled(caplog) == [(3, sorted(run.id for run in runs))]


def test_a_tick_that_loses_its_database_still_sends_its_signals(jobs, shop, gate, monkeypatch):
    heard, turn = [], worker.Worker._iterate

    def turn_until_outage(self, stays):
        if jobs.runs.count(state="succeeded") == 3:
            threading.Timer(0.05, gate.set).start()
            raise DatabaseError("It is gone.")
        turn(self, stays)

    monkeypatch.setattr(worker.Worker, "_iterate", turn_until_outage)
    jobs.job(repr).enqueue_many([(1,)] * 3)
    with (
        job_succeeded.connected_to(lambda sender, run: heard.append(run), shop),
        pytest.raises(DatabaseError),
    ):
        driver.tick(shop)
    assert len(heard) == 3


def test_the_line_is_short_however_many_signals_are_left(jobs, shop, gate, caplog):
    run, sender = jobs.job(repr).enqueue(1).record, SignalSender(shop.extensions["jobs"])
    sender.send(RunSignal(job_succeeded, run._replace(id=f"{n:026}")) for n in range(5000))
    sender.give_up()
    sender.end_thread()
    [line] = caplog.messages
    assert ("5000 of its signals" in line, line.endswith(" and 4900 more.")) == (True, True)
    assert len(line) < 3000
