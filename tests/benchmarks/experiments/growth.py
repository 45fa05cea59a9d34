"""How the drain rate and slot lateness hold up in a database that has grown."""

import time

from tests.benchmarks import seeds
from tests.benchmarks.experiments.latency import slot_lateness
from tests.benchmarks.experiments.throughput import drain_rate
from tests.benchmarks.seeds import Seed
from tests.benchmarks.systems import OURS, RELEASED


def grown(sample, kind, what, size, runs, slots):
    database = sample.database(kind, Seed(what, sample.scaled(size)))
    rate = drain_rate(sample, OURS, database, runs)
    # This worker leaves the waiting runs alone, so that they go on waiting.
    return {"rate": rate} | slot_lateness(sample, OURS, database, slots, queues=["slots"])


def upgrade(sample, kind, runs):
    """Until a new process can first use the database. On SQLite that includes the backup."""
    database = sample.database(kind)
    seeds.fill(sample, database, Seed("history", sample.scaled(runs)), RELEASED)
    process = sample.start_ours(database)
    process.ask("cpu_seconds")  # It has loaded.
    began = time.monotonic()
    process.ask("install")
    return {"seconds": time.monotonic() - began}
