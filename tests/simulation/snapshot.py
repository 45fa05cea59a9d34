"""What is stored at one moment. Only this module knows the tables."""

from collections import Counter, namedtuple
from typing import NamedTuple

import sqlalchemy as sa

from flask_jobs.database import transaction
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values import codec
from flask_jobs.store import runs

_OF_STEPS = ("run", "name", "kind", "state", "until", "finished_at", "result")
_Step = namedtuple("_Step", _OF_STEPS)
_WATCHED = {"runs": "id", "steps": "run", "holds": "run"}
"""Tables, each with its column that names a run."""


def watch(db, kind):
    """Have triggers list the runs that anyone writes to, so that only those are read again."""
    number = "integer" if kind == "sqlite" else "serial"
    db.rows(f"CREATE TABLE flask_jobs.writes (number {number} PRIMARY KEY, run text)")
    for table, column in _WATCHED.items():
        for event, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
            name, note = f"{table}_{event}", f"INSERT INTO flask_jobs.writes (run) VALUES ({row}."
            action = f"BEGIN {note}{column}); END"
            if kind == "postgresql":
                db.rows(f"""CREATE FUNCTION flask_jobs.{name}() RETURNS trigger LANGUAGE plpgsql
                    AS $$ BEGIN {note}{column}); RETURN NULL; END $$""")
                action = f"EXECUTE FUNCTION flask_jobs.{name}()"
            on = f"AFTER {event} ON flask_jobs.{table} FOR EACH ROW"
            db.rows(f"CREATE TRIGGER {name} {on} {action}")


def empty_tables(db):
    transaction.empty_tables(db)
    db.rows("DELETE FROM flask_jobs.writes")


class Snapshot(NamedTuple):
    runs: dict[str, RunRecord]
    steps: dict[tuple[str, str], _Step]
    """By run and name."""
    held: set[str]
    """The runs that have a hold."""
    last_write: int = 0
    written: tuple[str, ...] = ()
    """The runs that were written to since the snapshot before."""

    def read_again(self, db):
        """This very snapshot, if nothing has been written."""
        statement = "SELECT number, run FROM flask_jobs.writes WHERE number > :last"
        if not (writes := dict(db.rows(statement, last=self.last_write))):
            return self
        ids = sorted(written := set(writes.values()))
        steps = db.rows(
            f"""SELECT {", ".join(_OF_STEPS)} FROM flask_jobs.steps WHERE run = ANY(:ids)
            ORDER BY run, number""",
            ids=ids,
        )
        held = db.column("SELECT run FROM flask_jobs.holds WHERE run = ANY(:ids)", ids=ids)
        return Snapshot(
            {run_id: run for run_id, run in self.runs.items() if run_id not in written}
            | {run.id: run for run in runs.select(db, "id = ANY(:ids) ORDER BY id", ids=ids)},
            {key: step for key, step in self.steps.items() if step.run not in written}
            | {(step.run, step.name): step for step in map(_Step._make, steps)},
            (self.held - written).union(held),
            max(writes),
            tuple(ids),
        )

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
