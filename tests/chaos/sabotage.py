"""Takes one safeguard out of the product, to show that the checker notices."""

import os
import shutil
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from flask_jobs.client.outbox import moving
from flask_jobs.database.sqlite import backups, connections, locks
from flask_jobs.hosts import embedded
from flask_jobs.model.pauses import Pauses
from flask_jobs.monitoring import stalls
from flask_jobs.schedules import events
from flask_jobs.store import claims
from tests.chaos.evidence import FROZEN, RELOADED

_WHOLE = "the database and its backups are whole"
_ORDERS = "an order and its runs commit together"


def _claim_check():
    """Let a worker write about runs that it no longer holds."""
    still_held = claims.still_held

    def always_held(db, claimed):
        # For an instant each run is made to look as it did when claimed, so the real check passes.
        ids = [run.id for run in claimed]
        columns = ("id", "stage", "claims", "started_at", "worker", "at_step")
        columns += ("finished_at", "kept_until", "result")
        truth = db.rows(
            f"SELECT {', '.join(columns)} FROM flask_jobs.runs WHERE id = ANY(:ids) FOR UPDATE",
            ids=ids,
        )
        db.update("runs", columns, list(map(attrgetter(*columns), claimed)))
        held = still_held(db, claimed)
        db.update("runs", columns, truth)
        return held

    claims.still_held = always_held


def _file_locks():
    connections.locks_for = lambda path, durable: locks.Locks(path)


def _backup():
    backups.back_up = lambda database, target: shutil.copyfile(database.path, target)


def _drain():
    embedded._WorkerThread.end = lambda thread, timeout: os._exit(0)


def _pauses():
    Pauses.holding = lambda pauses, queue, job_names: None


def _held_events():
    events.keeps_events_for = lambda db, catalog, listener: False


def _outbox():
    moving.Sweeper.sweep_all = lambda sweeper: None


def _stalls():
    stalls.problems = lambda *arguments: []


class Safeguard(NamedTuple):
    remove: Callable[[], None]
    shown_by: str
    """The fault or operation that does harm without it."""
    promise: str


SAFEGUARDS = {
    "claim-check": Safeguard(_claim_check, FROZEN, "a run has one outcome"),
    "file-locks": Safeguard(_file_locks, "folder copied by a view", _WHOLE),
    "backup": Safeguard(_backup, "backup", _WHOLE),
    "drain": Safeguard(_drain, RELOADED, "only a fault repeats a run"),
    "pauses": Safeguard(_pauses, "queue paused", "a paused queue starts nothing"),
    "held-events": Safeguard(_held_events, "listener paused", _ORDERS),
    "outbox": Safeguard(_outbox, "write lock held past a lease", _ORDERS),
    "stalls": Safeguard(_stalls, "threads stuck", "health is not green while work stands still"),
}


def apply(name):
    if name:
        SAFEGUARDS[name].remove()
