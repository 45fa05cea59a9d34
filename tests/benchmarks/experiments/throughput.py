"""How many runs a second a system enqueues and finishes."""

import random

from tests.benchmarks import probes
from tests.benchmarks.databases import SQLITE, value
from tests.benchmarks.remote import SampleFailed, next_note
from tests.benchmarks.seeds import Seed
from tests.benchmarks.systems import OURS

_LAST = "last"


def enqueue(sample, system, singles, batch):
    figures = {}
    for command, count in (("enqueue", singles), ("enqueue_many", batch)):
        count = sample.scaled(count)
        database = sample.database(SQLITE)
        with sample.start_producer(system, database) as producer:
            figures[command] = count / producer.ask(f"time_{command}", count)
        table = "flask_jobs.runs" if system == OURS else "task"
        if (stored := value(database, f"SELECT count(*) FROM {table}")) != count:
            raise SampleFailed(f"{stored} of {count} runs were stored.")
    return figures


def drain(sample, system, kind, count, **options):
    return {"rate": drain_rate(sample, system, sample.database(kind), count, **options)}


def drain_past_full_key(sample, kind, count, waiting):
    """One run of the full key holds a thread throughout, and `waiting` more are behind it."""
    seed = Seed("full key", 1 + sample.scaled(waiting, at_least=0))
    database = sample.database(kind, seed)
    return {"rate": drain_rate(sample, OURS, database, count, command="enqueue_with_keys")}


def drain_beside(sample, kind, count, what, size, **options):
    """With so many runs of a seed in the database, none of which can start."""
    database = sample.database(kind, Seed(what, sample.scaled(size, at_least=1)))
    return {"rate": drain_rate(sample, OURS, database, count, **options)}


def drain_spread(sample, kind, count, over, parts, system=OURS):
    """The runs are spread over so many jobs or keys."""
    parts = sample.scaled(parts, at_least=1)
    options = {
        "command": "enqueue_spread",
        "arguments": (over, parts),
        "jobs": parts * (over == "jobs"),
    }
    return {"rate": drain_rate(sample, system, sample.database(kind), count, **options)}


def drain_rate(
    sample,
    system,
    database,
    count,
    *,
    sleeps=False,
    processes=1,
    command="enqueue_many",
    arguments=(),
    jobs=0,
):
    """From the start of the first run until the database shows that all have finished."""
    count = sample.scaled(count)
    chance = random.Random(0)
    seconds = [chance.uniform(0.001, 0.010) if sleeps else 0 for _ in range(count)]
    calls = list(zip(seconds, [None] * (count - 1) + [_LAST], strict=True))
    with sample.start_producer(system, database) as producer:
        if jobs:
            producer.ask("declare_jobs", jobs)
        probe = probes.probe_for(system, producer.ask(command, calls, *arguments))

    workers = [sample.start(system, database) for _ in range(processes)]
    for worker in workers:
        if jobs:
            worker.ask("declare_jobs", jobs)
        if processes > 1:  # None may still be loading while the others work.
            worker.ask("connect")
    return count / time_drain(database, workers, probe, count)


def time_drain(database, workers, probe, count):
    with database.connect() as connection:
        for worker in workers:
            worker.send("start_work")
        # The database is left alone until the last run has started.
        notes = [next_note(*workers)]
        while notes[-1][0] != _LAST:
            notes.append(next_note(*workers))
        finished = probes.time_of_finish(database, connection, probe)
    for worker in workers:
        worker.kill()

    probes.check_succeeded(database, probe, count)
    return finished - min(started for _, started in notes)
