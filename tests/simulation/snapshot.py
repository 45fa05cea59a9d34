"""What is stored at one moment. Only this module knows the tables."""

from typing import NamedTuple

from flask_jobs.model import codec
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import StepRecord
from flask_jobs.store import runs


class Snapshot(NamedTuple):
    runs: dict[str, RunRecord]
    steps: dict[tuple[str, str], StepRecord]
    """By run and name."""

    @classmethod
    def read(cls, db):
        rows = db.rows(f"SELECT {', '.join(StepRecord._fields)} FROM flask_jobs.steps")
        steps = {(step.run, step.name): step for step in map(StepRecord._make, rows)}
        return cls({run.id: run for run in runs.select(db, "true ORDER BY id")}, steps)

    def announced(self):
        """The runs whose ids the app may know: not the children of a gather that is being made."""
        unfinished = {step.run for step in self.steps.values() if step.state == "preparing"}
        return [run for run in self.runs.values() if run.parent not in unfinished]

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


def leftovers(db):
    """The tables that have work to do, or rows of a run that is gone."""
    owners = dict.fromkeys(["attempts", "messages", "steps", "notifications"], "run")
    orphans = {
        table: f"{column} NOT IN (SELECT id FROM flask_jobs.runs)"
        for table, column in (owners | {"dependencies": "child"}).items()
    }
    return [
        table
        for table, condition in (orphans | {"fan_outs": "true"}).items()
        if db.rows(f"SELECT 1 FROM flask_jobs.{table} WHERE {condition} LIMIT 1")
    ]
