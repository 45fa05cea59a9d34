"""Grouping failed runs, by the digests that each is given when it fails."""

from collections.abc import Sequence
from typing import Any

from flask_jobs.database import migrations
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.failures import ErrorCount, digests
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import runs, search
from flask_jobs.store.search import RunFilter

_BATCH = 500
_UNMARKED = "stage = 'failed' AND failure IS NULL"


def mark(db: Transaction, failed: Sequence[RunRecord]) -> None:
    # Digests go into URLs. With the database's id in them, nobody can test a guess at an error.
    salt = migrations.database_id(db)
    rows = [(r.id, *digests(salt, r.job, "" if r.sensitive else r.error or "")) for r in failed]
    db.update("runs", ("id", "failure", "error_digest"), rows)


def has_unmarked(db: Transaction) -> bool:
    """Whether a failed run has no digest: it was inserted as failed, or before an upgrade."""
    return bool(db.rows(f"SELECT 1 FROM flask_jobs.runs WHERE {_UNMARKED} LIMIT 1"))


def mark_batch(db: Transaction) -> None:
    mark(db, runs.select(db, f"{_UNMARKED} LIMIT {_BATCH} FOR NO KEY UPDATE SKIP LOCKED"))


def count_errors(db: Transaction, where: RunFilter) -> list[ErrorCount]:
    """Each error of the matching runs. `where` is not one that `reads_each_run`."""
    condition, parameters = search.condition_of(db, where)
    return _count(db, f"stage = 'failed' AND {condition}", **parameters)


def count_errors_of(db: Transaction, ids: list[str]) -> list[ErrorCount]:
    return _count(db, "id = ANY(:ids) AND unindexed(stage) = 'failed'", ids=ids)


def _count(db: Transaction, condition: str, /, **parameters: Any) -> list[ErrorCount]:
    statement = f"""SELECT failure, error_digest, count(*), max(id) FROM flask_jobs.runs
        WHERE {condition} AND failure IS NOT NULL GROUP BY failure, error_digest"""
    return list(map(ErrorCount._make, db.rows(statement, **parameters)))
