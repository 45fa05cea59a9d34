"""The app under test, as it was for 0.1.0. `upgraded_app` adds to it.

Every job writes its start and end in the ledger.
"""

import os
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from flask import Flask, request

from flask_jobs import Cancelled, JobScheduler, current_run, job_finished, scheduler_started
from tests.chaos import ledger, terms

app = Flask(__name__)
app.config.from_prefixed_env()
app.config.update(JOBS_LEASE=terms.LEASE, JOBS_SHUTDOWN_TIMEOUT=terms.SHUTDOWN_TIMEOUT)
jobs = JobScheduler(app)
ON_REQUEST = {}
"""What a visitor can ask for by name: a job, or a function for the view to call."""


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


@dataclass
class Parcel:
    grams: int


@jobs.job(attempts=1)
def typed(parcel: Parcel):
    """0.1.0 has this job too, and would pass it a dict."""
    with recorded("typed") as execution:
        assert parcel.grams
        return execution


@jobs.job(rerun_interrupted=False)
def once():
    return work("once", 0.1)


@jobs.job(concurrency=terms.CONCURRENCY)
def limited(key):
    return work("limited", 0.04, key)


@jobs.job(rate=f"{terms.RATE}/s")
def rated():
    return work("rated")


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
    """Carry out a list of orders, as `workload` makes them."""
    if any(order["job"] not in ON_REQUEST for order in request.json):
        return "This needs the upgrade.", 503
    for order in request.json:
        ON_REQUEST[order["job"]](order)
    return str(os.getpid())


def offer(*offered):
    for job in offered:
        ON_REQUEST[job.name] = partial(_enqueue_order, job)


def enqueue_calls(job, calls, key=None, parent=None):
    calls = [tuple(call) for call in calls]
    runs = job.using(key=key, after=[parent] if parent else []).enqueue_many(calls)
    ids = [run.id for run in runs]
    ledger.write("acknowledged", job=job.name, runs=ids, parent=parent and parent.id)
    return runs


def _enqueue_order(job, order):
    runs = enqueue_calls(job, order["calls"], key=order.get("key"))
    if order.get("followers"):
        enqueue_calls(follower, [[]] * order["followers"], parent=runs[0])


offer(quick, slow, reporting, flaky, doomed, once, limited, rated)
