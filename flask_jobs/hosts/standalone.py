"""Workers that have the calling thread to themselves: until told to stop, or for one tick."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.engine import child, stop_signals
from flask_jobs.engine.worker import Worker
from flask_jobs.hosts import servers
from flask_jobs.hosts.starting import announce_start
from flask_jobs.model.errors import JobsError
from flask_jobs.store import marks

logger = logging.getLogger("flask_jobs")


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
    start_id = servers.this_process("worker").start_id
    worker = Worker(client, "worker", start_id=start_id, queues=queues, threads=threads)
    timeout = client.settings.shutdown_timeout.total_seconds()
    asked: list[object] = []
    has_told = False

    def stays() -> bool:
        nonlocal has_told
        if asked or (stop and stop.is_set()):
            worker.stop(0 if len(asked) > 1 else timeout)  # A second signal does not wait.
            if not has_told:
                has_told = True
                logger.info("Stopping. Running jobs have %.0f s to finish.", timeout)
                client.send(signals.scheduler_stopping)
        return True

    def on_signal() -> None:
        asked.append(True)
        worker.wake()

    with stop_signals.handled_by(on_signal):
        client.send(signals.scheduler_started)
        try:
            worker.run(stays)
        finally:
            worker.leave()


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
    client.database.write(marks.put, marks.TICKED, "yes", seconds=86400)
    deadline = time.monotonic() + claim_for
    worker = Worker(client, "tick", queues=queues, may_claim=lambda: time.monotonic() < deadline)
    worker.lookout.only_what_is_due = True
    timeout = client.settings.shutdown_timeout.total_seconds()

    def on_signal() -> None:
        nonlocal timeout
        worker.stop(timeout)
        timeout = 0  # A second signal does not wait.

    try:
        with stop_signals.handled_by(on_signal) if owns_process else nullcontext():
            announce_start(client)
            worker.run(stays=lambda: False)
    finally:
        if owns_process:
            client.send(signals.scheduler_stopping)
        worker.leave()
