"""Cancel, timeout and shutdown, on a real worker."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from flask_jobs import Cancelled, clock, current_run
from flask_jobs.execution.claim import current_claim
from flask_jobs.worker import pool
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import Worker
from tests.support import driver
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def running(*runs):
    wait_until(lambda: all(run.messages() for run in runs), what="the jobs to start")


def test_cancelling_one_run_ends_only_that_one_and_for_good(jobs, start_worker, gate):
    @jobs.job
    def work():
        current_run.log("begun")
        while not gate.is_set():
            try:
                current_run.sleep(0.01)
            except Exception:  # noqa: BLE001
                pytest.fail("Cancelled must pass `except Exception`.")

    runs = work.enqueue_many([()] * 3)
    start_worker()
    running(*runs)
    runs[1].cancel()
    assert (runs[1].wait(30).state, runs[1].attempts) == ("cancelled", 1)
    gate.set()
    assert [run.wait(30).state for run in runs] == ["succeeded", "cancelled", "succeeded"]


@pytest.mark.parametrize(("fails", "state"), [(False, "succeeded"), (True, "cancelled")])
def test_a_job_that_ignores_a_cancel_shows_as_running_and_is_not_retried(
    jobs, start_worker, gate, fails, state
):
    @jobs.job(retry_in=0)
    def deaf():
        current_run.log("begun")
        gate.wait()
        if fails:
            raise OSError

    start_worker()
    running(run := deaf.enqueue())
    assert (run.cancel(), run.refresh().state) == (True, "running")
    gate.set()
    assert (run.wait(30).state, run.attempts) == (state, 1)


def test_a_cancel_wakes_every_thread_of_a_job_that_sleeps(jobs, start_worker):
    attempts = []

    @jobs.job
    def work():
        attempts.append(current_claim.get())
        with ThreadPoolExecutor(2) as pool:
            naps = [pool.submit(copy_context().run, current_run.sleep, 60) for _ in range(2)]
        return [type(nap.exception()).__name__ for nap in naps]

    start_worker()
    run = work.enqueue()
    wait_until(lambda: attempts and len(attempts[0].sleepers) == 2)
    run.cancel()
    assert run.wait(30).result == ["Cancelled", "Cancelled"]


def test_an_async_job_gets_cancelled_at_its_await_and_may_clean_up(jobs, start_worker):
    caught = []

    @jobs.job
    async def work():
        current_run.log("begun")
        try:
            await asyncio.gather(asyncio.sleep(600))
        except Cancelled as error:
            await asyncio.sleep(0)
            caught.append(type(error))
            raise

    start_worker()
    running(run := work.enqueue())
    run.cancel()
    assert (run.wait(30).state, caught) == ("cancelled", [Cancelled])


def test_a_timeout_is_a_failed_attempt(jobs, start_worker):
    @jobs.job(timeout="100ms", attempts=2, retry_in=0)
    def endless():
        current_run.sleep("10m")

    start_worker()
    run = endless.enqueue().wait(30)
    assert (run.state, run.error) == ("failed", "It timed out after 100ms.")
    assert [attempt.ending for attempt in run.history()] == ["timed out"] * 2


def test_a_thread_that_cannot_be_stopped_is_replaced_and_reported(
    jobs, shop, start_worker, gate, monkeypatch
):
    monkeypatch.setattr(pool, "ABANDON_AFTER", 0.1)
    shop.config["JOBS_LEASE"] = "4s"
    stuck = jobs.job(gate.wait, name="stuck", timeout="100ms").enqueue()
    behind = jobs.job(repr).enqueue(1)
    start_worker(threads=1)

    def faults():
        return [problem.fault for problem in driver.status(shop).problems]

    assert behind.wait(30).state == "succeeded"
    assert (stuck.wait(30).state, stuck.attempts) == ("failed", 1)
    wait_until(lambda: "abandoned_thread" in faults())
    gate.set()
    wait_until(lambda: "abandoned_thread" not in faults())
    assert stuck.refresh().state == "failed"


def test_after_a_freeze_a_job_still_gets_its_time_to_stop(jobs, start_worker, monkeypatch):
    @jobs.job(timeout="1s", attempts=1)
    def frozen():
        monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + 10)
        wait_until(lambda: current_claim.get().stopped_as)
        current_run.progress(1)

    run = frozen.enqueue()
    start_worker()
    assert run.wait(30).error == "It timed out after 1s."


def test_a_job_that_keeps_its_worker_from_running_is_abandoned_all_the_same(
    jobs, start_worker, gate, monkeypatch
):
    @jobs.job(timeout="1s")
    def hog():
        began = time.monotonic()  # From now on, each iteration seems to take 10 s.
        monkeypatch.setattr(clock, "monotonic", lambda: began + 100 * (time.monotonic() - began))
        gate.wait()

    run = hog.enqueue()
    start_worker()
    wait_until(lambda: run.refresh().finished)
    assert "abandoned" in run.error


def test_an_interruption_is_not_an_attempt_unless_the_job_runs_at_most_once(
    jobs, shop, start_worker
):
    shop.config["JOBS_SHUTDOWN_TIMEOUT"] = 0

    def long():
        current_run.log("begun")
        current_run.sleep("10m")

    again = jobs.job(long, attempts=1).enqueue()
    once = jobs.job(long, name="once", rerun_interrupted=False).enqueue()
    stop = start_worker()
    running(again, once)
    stop()
    assert (again.refresh().state, again.attempts, again.record.crashes) == ("queued", 0, 0)
    assert again.history()[0].ending == "interrupted"
    assert once.refresh().state == "failed"
    assert "rerun_interrupted=False" in once.error


def test_a_worker_whose_time_ran_out_during_a_turn_still_winds_down(jobs, shop):
    run = jobs.job(lambda: current_run.log("begun") or current_run.sleep(60), name="long").enqueue()
    worker = Worker(shop.extensions["jobs"], WorkerOptions("worker"))
    with ThreadPoolExecutor(1) as threads:
        ended = threads.submit(worker.run)
        running(run)
        worker.stop(-60)  # As if the database had held its turn up for a minute.
        ended.result(60)
    assert [attempt.ending for attempt in run.refresh().history()] == ["interrupted"]
