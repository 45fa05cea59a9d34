"""What a worker with nothing to do costs."""

import time

import psutil

from tests.benchmarks.remote import next_note

_SETTLE = 10


def idle(sample, system, kind, seconds, seed=None):
    """The worker first does one run, so that it has loaded all that it needs."""
    database = kind and sample.database(
        kind, seed and seed._replace(count=sample.scaled(seed.count, at_least=1))
    )
    if database:
        with sample.start_producer(system, database) as producer:
            producer.ask("enqueue", 0, None)
    worker = sample.start(system, database)
    worker.ask("start_work")
    if database:
        next_note(worker)
    time.sleep(sample.scaled(_SETTLE))
    cpu_before, began = worker.ask("cpu_seconds"), time.monotonic()
    time.sleep(sample.scaled(seconds))
    cpu = worker.ask("cpu_seconds") - cpu_before
    return {
        "cpu": 100 * cpu / (time.monotonic() - began),
        "memory": psutil.Process(worker.pid).memory_info().rss / 2**20,
    }
