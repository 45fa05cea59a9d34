"""The app under test, with what 0.1.0 lacks: workflows, an outbox, pauses and backups."""

import os
import shutil
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs import current_run
from flask_jobs.execution import children
from tests.chaos import ledger, sabotage, terms
from tests.chaos.app import (
    ON_REQUEST,
    Parcel,
    app,
    enqueue_calls,
    jobs,
    offer,
    recorded,
    typed,
    work,
)

sabotage.apply(os.environ.get("CHAOS_BREAK"))
children._BATCH_RUNS = terms.CHILDREN_AT_A_TIME

app.config["JOBS_MAX_WAIT"] = terms.MAX_WAIT
app.register_blueprint(jobs.blueprint)
jobs.admin_guard(lambda: True)
jobs.use_outbox(shop := sa.create_engine(os.environ["CHAOS_SHOP_URL"]))
INSTANCE = Path("instance")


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
        jobs.runs.get(run_id).notify("answer")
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


offer(flow, stuck, archive)
ON_REQUEST.update(
    order=place_order,
    copy=copy_instance_folder,
    typed=lambda order: enqueue_calls(typed, [[Parcel(250)]] * len(order["calls"])),
)
