"""What became of the runs that were given to the store."""

from collections.abc import Callable
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.uniqueness import is_same_call

MakeRuns = Callable[[Transaction], list[RunRecord]]
"""Builds runs inside a transaction, which has the database's time."""


class Enqueued(NamedTuple):
    made: list[RunRecord]
    stored: list[RunRecord]
    """For each that was made: itself, or the run that already had its name or was the same call."""

    def new(self) -> list[RunRecord]:
        if self.stored is self.made:
            return self.stored
        return [run for made, run in zip(self.made, self.stored, strict=True) if run.id == made.id]

    def handles(self, client: Client) -> list[Run]:
        handles = []
        for made, run in zip(self.made, self.stored, strict=True):
            duplicate = run.id != made.id
            if duplicate and not is_same_call(made, run):
                raise NameInUse(Run(client, run))
            handles.append(Run(client, run, duplicate=duplicate))
        return handles
