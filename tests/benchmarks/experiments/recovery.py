"""How long the run of a killed worker waits for another worker on the same machine."""

import random
import time

from tests.benchmarks.remote import next_note
from tests.benchmarks.systems import OURS


def after_kill(sample, *, kind, has_sibling):
    """Seconds from the kill, or from the start of the replacement, until the job begins again."""
    database = sample.database(kind)
    producer, victim = sample.start_producer(OURS, database), sample.start_ours(database)
    victim.ask("start_work")
    producer.ask("enqueue", 3600, time.monotonic())
    next_note(victim)
    if has_sibling:
        rescuer = sample.start_ours(database)
        rescuer.ask("start_work")
        time.sleep(2 + random.random())  # Until it is idle, and at any point between its looks.
    began = time.monotonic()
    victim.kill()
    if not has_sibling:
        began, rescuer = time.monotonic(), sample.start_ours(database)
        rescuer.ask("start_work")
    next_note(rescuer)
    return {"seconds": time.monotonic() - began}
