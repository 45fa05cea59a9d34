"""The app under test. Every job writes its start and end in the ledger."""

import os
import shutil
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from flask import Flask, request
from sqlalchemy.orm import Session

from flask_jobs import (
    Cancelled,
    JobScheduler,
    current_run,
    job_finished,
    job_succeeded,
    scheduler_started,
)
from tests.chaos import ledger, terms

IS_UPGRADED = "CHAOS_BREAK" in os.environ
if IS_UPGRADED:
    from tests.chaos import sabotage

    sabotage.apply(os.environ["CHAOS_BREAK"])

app = Flask(__name__)
app.config.from_prefixed_env()
app.config.update(JOBS_LEASE=terms.LEASE, JOBS_SHUTDOWN_TIMEOUT=terms.SHUTDOWN_TIMEOUT)
app.config["JOBS_MAX_WAIT"] = terms.MAX_WAIT
jobs = JobScheduler(app)
app.register_blueprint(jobs.blueprint)
jobs.admin_guard(lambda: True)
jobs.use_outbox(shop := sa.create_engine(os.environ["CHAOS_SHOP_URL"]))
INSTANCE = Path("instance")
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


@jobs.job
def flow(count):
    """Waits for each thing that a run can wait for. It notes each step that it gets past."""
    execution = os.urandom(6).hex()
    ledger.write("moved")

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
        if asking := jobs.runs.get(run_id):  # A restore may have taken it away.
            asking.notify("answer")
        return execution


@jobs.job
def part(number):
    return work("part")


@jobs.job(queue="mail")
def receipt(order):
    return work("receipt")


@jobs.on("order.placed", keep_last=100_000)
def listener(order):
    return work("listener")


@jobs.job(attempts=100, retry_in=0.2)
def payment():
    """The shop's own table says in the end how often it was paid."""

    def pay():
        session.execute(sa.text("INSERT INTO payments VALUES (:run)"), {"run": current_run.id})

    ledger.write("moved")
    with Session(shop) as session:
        # A pause between the commit and the storing of the step, for a kill to fall into.
        sa.event.listen(session, "after_commit", lambda _: time.sleep(0.02))
        current_run.using(session=session).step("pay", pay)


if IS_UPGRADED:

    @jobs.on(job_succeeded, of=payment, keep_last=100_000)
    def thanks(run):
        return work("thanks", key=run.id)


@jobs.job(queue="narrow")
def stuck(until):
    """Only the stand-alone worker takes it."""
    return work("stuck", max(0, until - time.monotonic()))


@jobs.job
def archive():
    with recorded("archive") as execution, zipfile.ZipFile(f"{execution}.zip", "w") as zipped:
        for file in INSTANCE.iterdir():
            with suppress(FileNotFoundError):
                zipped.write(file)
    Path(zipped.filename).unlink()
    return execution


@job_finished.connect
def note_outcome(sender, run):
    ledger.write("finished", run=run.id, state=run.state, result=run.result)


@scheduler_started.connect
def note_start(sender):
    ledger.write("started")


@app.post("/")
def enqueue():
    """Carry out a list of orders, as `workload` makes them."""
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


def copy_instance_folder(order):
    copy = f"copy-{os.urandom(6).hex()}"
    with suppress(shutil.Error):  # A file has gone meanwhile.
        shutil.copytree(INSTANCE, copy)
    shutil.rmtree(copy)


def place_order(order):
    """The shop's own table says in the end which orders were committed."""
    order_id = os.urandom(6).hex()
    with Session(shop) as session:
        # A pause between the commit and what Flask-Jobs does next, for a kill to fall into.
        sa.event.listen(session, "after_commit", lambda _: time.sleep(0.02))
        session.execute(sa.text("INSERT INTO orders VALUES (:id)"), {"id": order_id})
        receipt.using(session=session).enqueue(order_id)
        jobs.emit("order.placed", order=order_id, session=session)
        if order["commits"]:
            session.commit()


offer(quick, slow, reporting, flaky, doomed, once, limited, rated, flow, stuck, archive)
ON_REQUEST.update(
    payment=lambda order: IS_UPGRADED and _enqueue_order(payment, order),
    order=place_order,
    copy=copy_instance_folder,
    typed=lambda order: enqueue_calls(typed, [[Parcel(250)]] * len(order["calls"])),
)
