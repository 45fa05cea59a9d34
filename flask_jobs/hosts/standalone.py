"""Workers that have the calling thread to themselves: until told to stop, or for one tick."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.engine import child
from flask_jobs.engine.worker import Worker
from flask_jobs.hosts import servers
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

    with _stop_signals(on_signal):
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
    worker = Worker(client, "tick", queues=queues, is_stopping=lambda: time.monotonic() > deadline)
    worker.lookout.only_what_is_due = True
    timeout = client.settings.shutdown_timeout.total_seconds()
    try:
        with _stop_signals(lambda: worker.stop(timeout)) if owns_process else nullcontext():
            worker.run(stays=lambda: False)
    finally:
        worker.leave()


@contextmanager
def _stop_signals(handle: Callable[[], None]) -> Iterator[None]:
    """Handle the signals that ask a process to stop, which only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, n)]
    earlier = {n: signal.signal(n, lambda *_: handle()) for n in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
