"""How long after its enqueue, or its slot, a run starts."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import systems
from tests.benchmarks.databases import SQLITE
from tests.benchmarks.experiments import percentiles
from tests.benchmarks.lab import Sample
from tests.benchmarks.remote import next_note

_WARM_UP = 10
_SCHEDULES = 50
_LONGEST_POLL = 10
"""huey's, in seconds. Enqueues are spread over this long, to meet a poll at every phase."""


def enqueue_to_start(sample, system, kind, count, *, same_process):
    database = sample.database(kind)
    producer = sample.start_producer(system, database)
    worker = producer if same_process else sample.start(system, database)
    worker.ask("start_work")
    producer.ask("enqueue_after", [0])
    next_note(worker)

    chance = random.Random(0)
    pauses = [chance.uniform(0.010, 0.030) for _ in range(_WARM_UP + sample.scaled(count))]
    producer.send("enqueue_after", pauses)
    notes = [next_note(worker) for _ in pauses]
    return percentiles(started - enqueued for enqueued, started in notes[_WARM_UP:])


def enqueue_after_idling(sample, system, seconds, workers):
    """One run ends a worker's idleness, so each figure needs a worker and a database of its own."""
    workers = sample.scaled(workers)
    seconds = sample.scaled(seconds)

    def wait_of(number):
        with Sample(sample.lab) as own:
            database = own.database(SQLITE)
            producer = systems.load(system, database.url)
            producer.connect()
            producer.enqueue(0, None)
            worker = own.start(system, database)
            worker.ask("start_work")
            _, idle_since = next_note(worker)
            idle_for = seconds + _LONGEST_POLL * (number + random.random()) / workers
            time.sleep(max(0, idle_since + idle_for - time.monotonic()))
            producer.enqueue(0, time.monotonic())
            enqueued, started = next_note(worker)
            return started - enqueued

    with ThreadPoolExecutor(workers) as threads:
        return percentiles(threads.map(wait_of, range(workers)))


def slots(sample, system, kind, count):
    return slot_lateness(sample, system, kind and sample.database(kind), count)


def slot_lateness(sample, system, database, count, **work_options):
    """Each schedule has a slot a second, at a phase of its own. The first second is left out."""
    worker = sample.start_producer(system, database)
    worker.ask("start_work", **work_options)
    # Evenly spaced slots would fall into step with a worker's polls, and all be late alike.
    now, chance = int(time.time()), random.Random(0)
    worker.ask("add_schedules", [now + chance.random() for _ in range(_SCHEDULES)])
    warm_at = time.monotonic() + 1
    while time.monotonic() < warm_at:
        next_note(worker)
    return percentiles([next_note(worker) for _ in range(sample.scaled(count))])
