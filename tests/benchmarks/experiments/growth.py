"""How the drain rate and slot lateness hold up in a database that has grown."""

from tests.benchmarks.experiments.latency import slot_lateness
from tests.benchmarks.experiments.throughput import drain_rate
from tests.benchmarks.seeds import Seed
from tests.benchmarks.systems import OURS


def grown(sample, kind, what, size, runs, slots):
    database = sample.database(kind, Seed(what, sample.scaled(size)))
    rate = drain_rate(sample, OURS, database, runs)
    # This worker leaves the waiting runs alone, so that they go on waiting.
    return {"rate": rate} | slot_lateness(sample, OURS, database, slots, queues=["slots"])
