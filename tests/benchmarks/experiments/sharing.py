"""Whether a small user of the workers, or of the database, gets past a large one."""

import time

from tests.benchmarks import probes
from tests.benchmarks.databases import value
from tests.benchmarks.remote import next_note
from tests.benchmarks.systems import OURS

_JOB_TAKES = 0.005


def small_behind_large(sample, kind, level, large, small):
    """How many runs start, from when the small ones are enqueued up to and with their last."""
    database = sample.database(kind)
    producer, worker = sample.start_producer(OURS, database), sample.start_ours(database)
    for remote in (producer, worker):
        remote.ask("declare_jobs", 3)
    for owner in (0, 1):
        producer.ask("enqueue_as", level, owner, [(_JOB_TAKES, None)] * sample.scaled(large // 2))
    worker.ask("start_work")
    next_note(worker)
    time.sleep(0.2)
    ids = producer.ask("enqueue_as", level, 2, [(_JOB_TAKES, "small")] * small)
    for _ in ids:
        next_note(worker)
    worker.kill()
    last = f"FROM flask_jobs.runs WHERE id = '{ids[-1]}'"
    between = f"started_at BETWEEN (SELECT enqueued_at {last}) AND (SELECT started_at {last})"
    return {"starts": value(database, f"SELECT count(*) FROM flask_jobs.runs WHERE {between}")}


def enqueue_beside_batch(sample, kind, count):
    """One process enqueues a run every 50 ms while another stores, or is refused, a batch."""
    database = sample.database(kind)
    single, batcher = (sample.start_producer(OURS, database) for _ in range(2))
    batcher.send("time_batch", sample.scaled(count))
    waits = []
    while not batcher.has_answer:
        waits.append(single.ask("time_enqueue", 1))
        time.sleep(0.05)
    return {"batch": batcher.answer(), "wait": max(waits), "memory": probes.peak_memory(batcher)}
