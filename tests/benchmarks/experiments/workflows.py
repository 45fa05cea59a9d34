"""Steps a second, and what very many children or followers cost the worker and other runs."""

import time

from tests.benchmarks import probes
from tests.benchmarks.databases import value
from tests.benchmarks.experiments.throughput import time_drain
from tests.benchmarks.remote import PATIENCE, SampleFailed, next_note
from tests.benchmarks.systems import OUR_VARIANTS, OURS

_UNFINISHED = (
    "SELECT EXISTS (SELECT 1 FROM flask_jobs.runs WHERE stage IN ('ready', 'blocked', 'running'))"
)


def steps(sample, system, kind, count, each):
    database, count = sample.database(kind), sample.scaled(count)
    with sample.start_producer(system, database) as producer:
        if system not in OUR_VARIANTS:
            return {"rate": count / producer.ask("time_workflows", count, each)}
        probe = probes.probe_for(OURS, producer.ask("enqueue_flows", count, each))
    seconds = time_drain(database, [sample.start(system, database)], probe, count)
    if (stored := value(database, "SELECT count(*) FROM flask_jobs.steps")) != count * each:
        raise SampleFailed(f"{stored} of {count * each} steps were stored.")
    return {"rate": count / seconds}


def wide(sample, kind, how, count, characters=0):
    """`how` is "gather" or "after". Meanwhile an unrelated run is enqueued ten times a second."""
    database, count = sample.database(kind), sample.scaled(count)
    producer, worker = sample.start_producer(OURS, database), sample.start_ours(database)
    first = how == "after" and producer.ask("enqueue_followers", count, characters)
    worker.ask("start_work")
    _start_delay(producer, worker)
    began, delays = time.monotonic(), []
    producer.ask(*(("start", first) if first else ("enqueue_gather", count)))
    while value(database, _UNFINISHED) or not delays:
        if time.monotonic() - began > PATIENCE:
            raise SampleFailed(f"Some runs were still unfinished after {PATIENCE} s.")
        delays.append(_start_delay(producer, worker))
        time.sleep(0.1)
    done = "FROM flask_jobs.runs WHERE job = 'bulky' AND stage = 'succeeded'"
    if (succeeded := value(database, f"SELECT count(*) {done}")) != count:
        raise SampleFailed(f"{succeeded} of {count} runs succeeded.")
    ours = "FROM flask_jobs.runs WHERE job <> 'perform'"
    ended = value(database, f"SELECT max(finished_at) {ours}") - time.time() + time.monotonic()
    return {
        "each": 1e6 * (ended - began) / count,
        "memory": probes.peak_memory(worker),
        "delay": max(delays),
    }


def _start_delay(producer, worker):
    producer.ask("enqueue", 0, asked := time.monotonic())
    while (note := next_note(worker))[0] != asked:
        pass
    return note[1] - asked
