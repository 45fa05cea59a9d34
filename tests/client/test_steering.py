"""Pauses, hosts, debouncing, expiry, and the options of one run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from flask_jobs import InvalidArguments, InvalidValue, JobsError, current_run
from flask_jobs.model import limits
from tests.support import driver
from tests.support.waiting import wait_until


@pytest.fixture
def client(shop):
    return shop.extensions["jobs"]


@pytest.fixture
def reason(jobs, client):
    """Why a run waits, with a worker that is live and takes nothing."""

    def reason(run):
        jobs.schedules.list()
        driver.heartbeat(client, "worker", 4).beat()
        return driver.reason(client, run.refresh()).text

    return reason


@pytest.mark.parametrize(
    ("what", "words"),
    [("queue", "The queue 'mail' is"), ("job", "The job 'send' is"), ("all", "All queues are")],
)
def test_a_pause_holds_runs_and_is_no_fault(jobs, client, clock, drain, reason, what, words):
    send = jobs.every("1h", name="send", queue="mail", expect_within="2h")(lambda: None)
    pause, resume = {
        "queue": (lambda: jobs.queues.pause("mail"), lambda: jobs.queues.resume("mail")),
        "job": (send.pause, send.resume),
        "all": (jobs.queues.pause_all, jobs.queues.resume_all),
    }[what]
    assert (pause(), pause()) == (True, False)
    held, other = send.enqueue(), jobs.job(repr).enqueue(1)
    drain()
    clock.now += timedelta(hours=3)
    drain()

    assert reason(held) == f"{words} paused."
    assert other.refresh().finished == (what != "all")
    assert driver.status(client).problems == []
    queues = {queue.name: (queue.depth, queue.paused) for queue in jobs.queues.list()}
    assert queues["mail"] == (2, what != "job")
    assert (resume(), resume()) == (True, False)
    drain()
    assert held.refresh().state == "succeeded"


@pytest.mark.sqlite_only
def test_one_queue_cannot_seem_resumed_while_all_are_paused(jobs, shop):
    jobs.queues.pause_all()
    with pytest.raises(JobsError, match="All queues are paused"):
        jobs.queues.resume("mail")


def test_a_host_is_chosen_by_the_job_the_run_or_the_schedule(
    jobs, shop, make_app, claim, start_worker, reason
):
    shop.config["JOBS_HOST_NAME"] = "Web-1"
    there = make_app(shop.config["JOBS_DATABASE_URL"], JOBS_HOST_NAME="db-1")
    anywhere, backup = jobs.job(repr), jobs.job(ascii, host="DB-1")
    jobs.schedules.save("nightly", job=anywhere, cron="0 0 1 1 *", args=[1], host=["db-1", "db-2"])
    elsewhere = [
        backup.enqueue(1),
        anywhere.using(host="db-1").enqueue(1),
        jobs.schedules.run_now("nightly"),
    ]
    here = [anywhere.enqueue(1), backup.using(host="web-1, web-2").enqueue(1)]

    assert {run.id for run in claim(9)} == {run.id for run in here}
    assert reason(elsewhere[0]) == "No live worker that has 'ascii' is on the host db-1."
    assert reason(elsewhere[2]).endswith("on the host db-1 or db-2.")
    start_worker(there)
    assert {run.wait(30).state for run in elsewhere} == {"succeeded"}


def test_a_queue_keeps_to_its_threads_and_a_stall_there_is_seen(jobs, shop, client, start_worker):
    shop.config.update(JOBS_QUEUE_THREADS='{"video": 1, "reports": 0}', JOBS_MAX_WAIT=0.2)
    go = threading.Event()
    hold = jobs.job(lambda: go.wait(30), name="hold")
    first, second = hold.using(queue="video").enqueue_many([(), ()])
    report = hold.using(queue="reports").enqueue()
    start_worker()
    assert jobs.job(repr).enqueue(1).wait(30).state == "succeeded"

    wait_until(lambda: "stalled" in [problem.fault for problem in driver.status(client).problems])
    assert driver.reason(client, second.refresh()).runs == [first.id]
    assert "works the queue 'reports'" in driver.reason(client, report.refresh()).text
    go.set()
    assert (second.wait(30).state, report.refresh().state) == ("succeeded", "queued")


def test_debounce_makes_one_run_after_the_last_call(jobs, clock, drain):
    again = []

    @jobs.job
    def reindex(number):
        if not again:
            again.append(settled.enqueue(number))

    settled = reindex.using(debounce="30s")
    first = settled.enqueue(4)
    clock.now += timedelta(seconds=20)
    last = settled.enqueue(number=4)
    assert (last, last.duplicate, last.run_at) == (first, True, clock.now + timedelta(seconds=30))
    assert first not in (
        settled.using(meta={"tenant": 2}).enqueue(4),
        reindex.using(unique=True).enqueue(4),
    )
    jobs.runs.list()[0].cancel()
    for seconds, is_done in [(29, False), (1, True)]:
        clock.now += timedelta(seconds=seconds)
        drain()
        assert first.refresh().finished == is_done
    assert (again[0].duplicate, again[0].refresh().state) == (False, "queued")


def test_debounced_calls_that_race_with_each_other_and_a_worker_lose_nothing(
    jobs, shop, start_worker
):
    calls, seen = [], []
    job = jobs.job(lambda: seen.append(len(calls)), name="reindex").using(debounce=0.002)

    def call(number):
        calls.append(number)
        with shop.app_context():
            return job.enqueue()

    start_worker()
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(call, range(100)))
    assert {run.wait(30).state for run in runs} == {"succeeded"}
    assert (max(seen), len(seen)) == (100, sum(not run.duplicate for run in runs))


def test_a_run_that_has_not_started_in_time_is_skipped(jobs, clock, drain, claim):
    job = jobs.job(
        lambda fails: 1 / (not fails or current_run.attempt - 1), name="remind", retry_in="1h"
    )
    started = job.using(expires="1m").enqueue(True)
    drain()
    late = job.using(expires=clock.now + timedelta(minutes=1)).enqueue(False)
    follower = job.using(after=late).enqueue(False)
    clock.now += timedelta(hours=1)
    assert claim(4) == []
    drain()

    assert [run.refresh().state for run in (started, late, follower)] == [
        "succeeded",
        "skipped",
        "cancelled",
    ]
    assert late.error == "It expired before it could start."
    late.retry()
    drain()
    assert late.refresh().state == "succeeded"
    with pytest.raises(InvalidValue, match="would expire before it is due"):
        job.using(delay="1h", expires="1m").enqueue(False)


def test_a_run_may_have_its_own_timeout_and_attempts(jobs, drain):
    job = jobs.job(lambda: current_run.sleep(5), name="nap", attempts=9, retry_in=0, timeout="1h")
    run = job.using(timeout=0.01, attempts=2).enqueue()
    drain()
    assert (run.refresh().error, run.attempts) == ("It timed out after 10ms.", 2)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("limit", ["BATCH_RUNS", "BATCH_BYTES"])
def test_too_large_a_batch_is_refused_before_it_is_all_read(jobs, shop, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(InvalidArguments, match="none was stored"):
        jobs.job(repr).enqueue_many(iter(lambda: (1,), None))
    assert jobs.runs.count() == 0


@pytest.mark.sqlite_only
@pytest.mark.parametrize("bulk", ["meta", "a hook's meta", "after"])
def test_all_that_a_batch_stores_counts_towards_its_size(jobs, shop, monkeypatch, bulk):
    job, large = jobs.job(repr), {"text": "x" * 1000}
    first = job.enqueue_many([(0,)] * 20)
    monkeypatch.setattr(limits, "BATCH_BYTES", 10_000)
    if bulk == "a hook's meta":
        jobs.before_enqueue(lambda job, meta: meta.update(large))
    options = {"meta": {"meta": large}, "after": {"after": first}}.get(bulk, {})
    with pytest.raises(InvalidArguments, match="none was stored"):
        job.using(**options).enqueue_many([(1,)] * 20)
    assert jobs.runs.count() == 20


def test_since_goes_by_the_last_thing_that_happened(jobs, clock, drain):
    job = jobs.job(repr)
    job.enqueue(1)
    lately = job.using(delay="2h").enqueue(2)
    for hours in (0, 2):
        clock.now += timedelta(hours=hours)
        drain()
    assert jobs.runs.list(since="1h", job=job) == jobs.runs.list(since=clock.now) == [lately]
    assert jobs.runs.count(since="3h") == 2


@pytest.mark.sqlite_only
def test_a_tester_stands_for_every_host_and_queue(jobs, shop, drain):
    shop.config["JOBS_QUEUE_THREADS"] = {"reports": 0}
    run = jobs.job(repr, host="db-1", queue="reports").enqueue(1)
    drain()
    assert run.refresh().state == "succeeded"


def test_the_last_of_the_same_calls_says_when_and_until_when(jobs, clock, drain):
    job = jobs.job(repr)
    debounced = job.using(debounce="1h", expires=clock.now + timedelta(hours=2)).enqueue(1)
    assert job.using(debounce="5s").enqueue(1) == debounced
    unique = job.using(unique=True, expires="10m").enqueue(2)
    clock.now += timedelta(minutes=9)
    assert job.using(unique=True, expires="10m").enqueue(2) == unique
    clock.now += timedelta(minutes=9)
    drain()
    assert jobs.runs.count() == jobs.runs.count(state="succeeded") == 2


@pytest.mark.sqlite_only
@pytest.mark.parametrize("option", ["host", "queue"])
def test_no_run_of_an_ordered_job_takes_another_way(jobs, shop, option):
    with pytest.raises(InvalidValue, match="is ordered"):
        jobs.job(repr, ordered=True).using(**{option: "other"}).enqueue(1)


def test_a_key_that_hangs_does_not_hide_the_stall_of_others(jobs, shop, client, start_worker):
    shop.config["JOBS_MAX_WAIT"] = 0.2
    go = threading.Event()
    hold = jobs.job(lambda: go.wait(30), name="hold", concurrency=1)
    first, _ = hold.using(key="a").enqueue_many([(), ()])
    start_worker(threads=1)
    wait_until(lambda: first.refresh().state == "running")
    hold.using(key="b").enqueue()
    wait_until(lambda: "stalled" in [problem.fault for problem in driver.status(client).problems])
    go.set()


@pytest.mark.sqlite_only
def test_the_end_of_a_pause_is_no_fault(jobs, shop, client, clock):
    jobs.switch_mode("request")
    job = jobs.on("untidy", expect_within="30m", name="tidy")(lambda: None)
    job.enqueue()
    jobs.schedules.list()
    job.pause()
    clock.now += timedelta(hours=1)
    job.resume()
    assert driver.status(client).problems == []
    clock.now += timedelta(minutes=6)
    assert {problem.fault for problem in driver.status(client).problems} == {"overdue", "no_worker"}
