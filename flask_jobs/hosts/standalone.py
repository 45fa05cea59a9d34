"""Workers that have the calling thread to themselves: until told to stop, or for one tick."""

import math
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from flask_jobs import instrumentation, signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import send_signal
from flask_jobs.execution import stop_signals
from flask_jobs.execution.isolation import child
from flask_jobs.hosts import servers
from flask_jobs.log import logger
from flask_jobs.model.errors import JobsError
from flask_jobs.store import key_values, workers
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import Worker


def run_and_block(
    client: Client,
    *,
    queues: Sequence[str] | None = None,
    threads: int | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Work until SIGTERM, Ctrl-C or `stop`, then drain."""
    if child.is_child:
        raise JobsError('run_and_block() must be under `if __name__ == "__main__":`.')

    def on_stopping() -> None:
        worker.stop()
        seconds = client.settings.shutdown_timeout.total_seconds()
        logger.info("Stopping. Running jobs have %.0f s to finish.", seconds)
        send_signal(client.app, signals.scheduler_stopping)

    options = WorkerOptions(
        "worker",
        queues=queues or None,
        threads=threads,
        start_id=servers.this_process("worker").start_id,
        should_stop=(stop or threading.Event()).is_set,
        on_stopping=on_stopping,
    )
    worker = Worker(client, options)
    with _stopped_by_signals(worker):
        send_signal(client.app, signals.scheduler_started)
        try:
            worker.run()
        finally:
            worker.sign_off()


@instrumentation.suppressed()
def tick(
    client: Client,
    *,
    queues: Sequence[str] | None = None,
    claim_for: float = math.inf,
    owns_process: bool = False,
) -> None:
    """Fire the slots that are due, and return once no run is ready or running here.

    After `claim_for` seconds it only finishes what it has. If it `owns_process`, SIGTERM and
    Ctrl-C drain it.
    """
    client.database.write(key_values.put, key_values.TICKED, "yes", seconds=86400)
    options = WorkerOptions("tick", queues=queues, claim_for=claim_for, only_what_is_due=True)
    worker = Worker(client, options)
    try:
        with _stopped_by_signals(worker) if owns_process else nullcontext():
            client.send_started_once()
            worker.run(stays=lambda: False)
        if worker.eligible_lanes:
            client.database.write(workers.note_left_by_tick, worker.eligible_lanes)
    finally:
        if owns_process:
            send_signal(client.app, signals.scheduler_stopping)
        worker.sign_off()


def _stopped_by_signals(worker: Worker) -> AbstractContextManager[None]:
    """The first signal drains the worker. A second does not wait."""
    timeouts = iter([None])
    return stop_signals.handled_by(lambda: worker.stop(next(timeouts, 0)))
