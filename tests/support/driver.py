"""Single moves of a worker, and looks at its state, for which the public API has no call.

Tests reach the inside through here, so that a change to it is made once. `app` may also be its
client.
"""

from flask_jobs.hosts import standalone
from flask_jobs.lifecycle import attempts, pruning
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.monitoring import health, why_waiting
from flask_jobs.schedules.due_slots import DueSlots
from flask_jobs.worker import rescue as rescuing
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.inline import InlineWorker
from flask_jobs.worker.maintenance import Pruner


def inline_worker(app):
    """Its `step()` executes one run on the calling thread."""
    return InlineWorker(_client(app))


def heartbeat(app, kind, threads):
    """That of a worker which claims nothing. It is live from `beat()`."""
    return Heartbeat(_client(app), kind, threads)


def tick(app, **options):
    return standalone.tick(_client(app), **options)


def fire_slots(app):
    return _write(app, DueSlots().fire, _client(app).catalog)


def end(app, claimed, ending=Ending.SUCCEEDED, **outcome):
    """Store one outcome for each of the claimed runs."""
    outcomes = [Outcome(run, ending, **outcome) for run in claimed]
    return _write(app, attempts.store_outcomes, outcomes)


def rescue(app):
    return _write(app, rescuing.rescue)


def delete_expired(app):
    return _write(app, pruning.delete_expired)


def prune(app):
    return _write(app, Pruner().prune)


def status(app):
    return health.read_status(_client(app))


def reason(app, run):
    """Why the run, as its handle has it, has not started."""
    return why_waiting.why_waiting(_client(app), run.record)


def _write(app, change, *arguments):
    return _client(app).database.write(change, *arguments)


def _client(app):
    return getattr(app, "app", app).extensions["jobs"]
