"""What is stored at one moment. Only this module knows the tables."""

from collections import Counter, namedtuple
from typing import NamedTuple

import sqlalchemy as sa

from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values import codec
from flask_jobs.store import runs

_CHANGING = (
    *("id", "stage", "claims", "crashes", "cancel_requested", "ahead", "worker", "parent", "error"),
    *("run_at", "start_by", "deadline", "started_at", "finished_at"),
)
"""The columns that the checker looks at, and that can change. Reading all takes much longer."""
_OF_STEPS = ("run", "name", "kind", "state", "until", "finished_at", "result")
_Step = namedtuple("_Step", _OF_STEPS)


class Snapshot(NamedTuple):
    runs: dict[str, RunRecord]
    steps: dict[tuple[str, str], _Step]
    """By run and name."""
    held: set[str]
    """The runs that have a hold."""
    rows: tuple[list, list] = ([], [])
    """Those of runs and steps, as they were read."""

    def read_again(self, db):
        """This very snapshot, if nothing has changed."""
        rows = db.rows(f"SELECT {', '.join(_CHANGING)} FROM flask_jobs.runs ORDER BY id")
        steps = db.rows(f"SELECT {', '.join(_OF_STEPS)} FROM flask_jobs.steps ORDER BY run, number")
        held = set(db.column("SELECT run FROM flask_jobs.holds"))
        if (rows, steps, held) == (*self.rows, self.held):
            return self
        changed = [run_id for run_id, *_ in set(rows).difference(self.rows[0])]
        known = self.runs | {run.id: run for run in runs.select(db, "id = ANY(:ids)", ids=changed)}
        found = {(step.run, step.name): step for step in map(_Step._make, steps)}
        return Snapshot({row[0]: known[row[0]] for row in rows}, found, held, (rows, steps))

    def children(self, parent_id):
        return [run for run in self.runs.values() if run.parent == parent_id]


def keywords(run):
    return codec.decode(run.arguments)[1]


def relatives(run):
    """The ids of its parent and its prerequisites."""
    return [*filter(None, [run.parent]), *keywords(run).get("needs", ())]


def last_heartbeats(db):
    return dict(db.rows("SELECT id, seen_at FROM flask_jobs.workers"))


def notified_runs(db):
    return db.column("SELECT run FROM flask_jobs.notifications")


def unread_values(db):
    return list(map(codec.decode, db.column("SELECT value FROM flask_jobs.notifications")))


def reservations(engine):
    """How many rows the step of each run has committed to the app's database."""
    with engine.connect() as connection:
        return Counter(connection.scalars(sa.text("SELECT run FROM reservations")))


def leftovers(db):
    """The tables that have work to do, or rows of a run that is gone."""
    of_runs = ["attempts", "messages", "steps", "notifications", "holds", "receipts", "subjects"]
    orphans = dict.fromkeys(of_runs, "run NOT IN (SELECT id FROM flask_jobs.runs)")
    return [
        table
        for table, condition in (orphans | {"fan_outs": "true"}).items()
        if db.rows(f"SELECT 1 FROM flask_jobs.{table} WHERE {condition} LIMIT 1")
    ]
