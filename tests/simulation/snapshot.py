"""What is stored at one moment. Only this module knows the tables."""

from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from flask_jobs.model import codec
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import StepRecord
from flask_jobs.store import runs


class Snapshot(NamedTuple):
    runs: dict[str, RunRecord]
    steps: dict[tuple[str, str], StepRecord]
    """By run and name."""
    held: set[str]
    """The runs that have a hold."""

    @classmethod
    def read(cls, db):
        rows = db.rows(f"SELECT {', '.join(StepRecord._fields)} FROM flask_jobs.steps")
        steps = {(step.run, step.name): step for step in map(StepRecord._make, rows)}
        held = set(db.column("SELECT run FROM flask_jobs.holds"))
        return cls({run.id: run for run in runs.select(db, "true ORDER BY id")}, steps, held)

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
