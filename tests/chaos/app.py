"""The app under test. Every job writes its start and end in the ledger."""

import os
import time
from contextlib import contextmanager

from flask import Flask, request

from flask_jobs import Cancelled, JobScheduler, current_run, job_finished, scheduler_started
from flask_jobs.execution import children
from tests.chaos import ledger, sabotage, terms

if os.environ.get("CHAOS_BREAK_CLAIM_CHECK"):
    sabotage.break_claim_check()

children._BATCH_RUNS = terms.CHILDREN_AT_A_TIME

app = Flask(__name__)
app.config.from_prefixed_env()
app.config.update(JOBS_LEASE=terms.LEASE, JOBS_SHUTDOWN_TIMEOUT=terms.SHUTDOWN_TIMEOUT)
jobs = JobScheduler(app)


@contextmanager
def recorded(job, key=None):
    """Yields the execution's id. A job returns it, which ties a stored result to one execution."""
    execution, slot = os.urandom(6).hex(), current_run.scheduled_for
    facts = {"run": current_run.id, "attempt": current_run.attempt, "job": job, "key": key}
    ledger.write("began", id=execution, slot=slot and slot.timestamp(), **facts)
    try:
        yield execution
    except BaseException as error:
        ending = "stopped" if isinstance(error, Cancelled) else "raised"
        ledger.write("ended", id=execution, ending=ending)
        raise
    ledger.write("ended", id=execution, ending="returned")


def work(job, seconds=0, key=None):
    with recorded(job, key) as execution:
        if seconds:
            time.sleep(seconds)
        return execution


@jobs.job
def quick():
    return work("quick")


@jobs.job
def slow(seconds):
    return work("slow", seconds)


@jobs.job
def reporting(steps):
    """Stops when told to, and goes on from its checkpoint."""
    with recorded("reporting") as execution:
        for step in range(current_run.checkpoint or 0, steps):
            current_run.log(f"step {step}")
            current_run.sleep(0.3)
            current_run.save_checkpoint(step + 1)
        return execution


@jobs.job(attempts=3, retry_in=0.2)
def flaky(failures):
    with recorded("flaky") as execution:
        if current_run.attempt <= failures:
            raise ValueError("planned")
        return execution


@jobs.job(attempts=2, retry_in=0.1)
def doomed():
    with recorded("doomed"):
        raise ValueError("planned")


@jobs.job
def follower():
    return work("follower")


@jobs.job(rerun_interrupted=False)
def once():
    return work("once", 0.1)


@jobs.job(concurrency=terms.CONCURRENCY)
def limited(key):
    return work("limited", 0.04, key)


@jobs.job(rate=f"{terms.RATE}/s")
def rated():
    return work("rated")


@jobs.job
def flow(count):
    """Waits for each thing that a run can wait for. It notes each step that it gets past."""
    execution = os.urandom(6).hex()

    def step(name, function):
        def recorded_step():
            ledger.write("step began", run=current_run.id, step=name, id=execution)
            function()
            return execution

        source = current_run.step(name, recorded_step)
        ledger.write("step passed", run=current_run.id, step=name, id=source)

    step("first", lambda: time.sleep(0.05))
    step("ask", lambda: answer.enqueue(current_run.id))
    current_run.wait_for("answer")
    current_run.wait("nap", 0.2)
    gathered = current_run.gather("parts", map(part.prepare, range(count)))
    step("last", lambda: None)
    ledger.write("gathered", run=current_run.id, asked=count, told=len(gathered))


@jobs.job
def answer(run_id):
    with recorded("answer") as execution:
        jobs.runs.get(run_id).notify("answer")
        return execution


@jobs.job
def part(number):
    return work("part")


@jobs.cron("* * * * * *", catch_up="all", keep_last=100_000)
def every_slot():
    return work("every_slot", 0.02)


@jobs.every("1s", overlap="allow", keep_last=100_000)
def overlapping():
    return work("overlapping", 0.1)


@jobs.every("2s", keep_last=100_000)
def skipping():
    return work("skipping", 0.5)


@job_finished.connect
def note_outcome(sender, run):
    ledger.write("finished", run=run.id, state=run.state, result=run.result)


@scheduler_started.connect
def note_start(sender):
    ledger.write("started")


@app.post("/")
def enqueue():
    """Enqueue a list of orders, as `workload` makes them."""
    for order in request.json:
        runs = _enqueue(order["job"], order["calls"], key=order.get("key"))
        if order.get("followers"):
            _enqueue("follower", [[]] * order["followers"], parent=runs[0])
    return "ok"


def _enqueue(name, calls, key=None, parent=None):
    job = globals()[name].using(key=key, after=[parent] if parent else [])
    runs = job.enqueue_many([tuple(call) for call in calls])
    ids = [run.id for run in runs]
    ledger.write("acknowledged", job=name, runs=ids, parent=parent and parent.id)
    return runs
