"""Grouping failed runs, by a digest that each is given when it fails."""

import hashlib
from collections.abc import Sequence

from flask_jobs.model.failures import FailureCount, pattern_of
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import migrations, runs, search
from flask_jobs.store.search import RunFilter
from flask_jobs.store.transaction import Transaction

_BATCH = 500
_UNMARKED = "stage = 'failed' AND failure IS NULL"


def mark(db: Transaction, failed: Sequence[RunRecord]) -> None:
    # Digests go into URLs. With the database's id in them, nobody can test a guess at an error.
    salt = migrations.database_id(db)
    rows = []
    for run in failed:
        error = "" if run.sensitive else run.error or ""
        rows.append((run.id, _digest(salt, run.job, pattern_of(error)), _digest(salt, error)))
    db.update("runs", ("id", "failure", "error_digest"), rows)


def has_unmarked(db: Transaction) -> bool:
    """Whether a failed run has no digest: it was inserted as failed, or is from format 1."""
    return bool(db.rows(f"SELECT 1 FROM flask_jobs.runs WHERE {_UNMARKED} LIMIT 1"))


def mark_batch(db: Transaction) -> None:
    mark(db, runs.select(db, f"{_UNMARKED} LIMIT {_BATCH} FOR NO KEY UPDATE SKIP LOCKED"))


def groups(db: Transaction, where: RunFilter, limit: int) -> tuple[list[FailureCount], int, int]:
    """The largest groups, and how many groups and runs there are in all.

    Within one failure, which `where` may ask for, each text is a group.
    """
    condition, parameters = search.condition_of(db, where)
    rows = db.rows(
        f"""SELECT failure, count(*), max(id), min(error_digest) <> max(error_digest),
            count(*) OVER (), sum(count(*)) OVER ()
        FROM flask_jobs.runs WHERE stage = 'failed' AND failure IS NOT NULL AND {condition}
        GROUP BY failure {", error_digest" if where.failure else ""}
        ORDER BY 2 DESC, 3 DESC LIMIT :limit""",
        limit=limit,
        **parameters,
    )
    *_, group_count, run_count = rows[0] if rows else (0, 0)
    return [FailureCount(*group) for *group, _, _ in rows], group_count, int(run_count)


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
