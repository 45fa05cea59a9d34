"""How much of a limit is in use. A run without a key has the key ""."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.run_limits import Limit


def running(db: Transaction, limit: Limit) -> dict[str, list[str]]:
    """By key, the ids of the running runs that it counts."""
    # Few runs are running and many have this job, so only the stage goes into the query.
    rows = db.rows("SELECT id, key, job, counters FROM flask_jobs.runs WHERE stage = 'running'")
    found: dict[str, list[str]] = {}
    for run_id, key, job, shared in rows:
        if job in limit.counters or (shared and limit.counters[0] in shared.split("\n")):
            found.setdefault(limit.key_for(key), []).append(run_id)
    return found


def recent_starts(db: Transaction, limit: Limit, keys: Collection[str]) -> Counter[str]:
    """For each key, the starts that still count against the rate."""
    assert limit.rate is not None
    # One that would count for over twice the period was made before the clock was put back.
    latest = db.now + 2 * limit.rate.period.total_seconds() + 1
    # A subquery for each key, since PostgreSQL would read all of a counter's rows to match a list.
    statement = """SELECT given.value, (SELECT coalesce(sum(starts), 0) FROM flask_jobs.rate_uses
        WHERE counter = :counter AND key = given.value
        AND expires_at > :now AND expires_at < :latest)
    FROM unnest(CAST(:keys AS text[])) AS given (value)"""
    by_digest, starts = {digest_of(key): key for key in keys}, Counter[str]()
    for counter in limit.counters:
        rows = db.rows(statement, counter=counter, keys=[*by_digest], now=db.now, latest=latest)
        starts.update({by_digest[digest]: count for digest, count in rows})
    return starts


def record_starts(db: Transaction, limit: Limit, keys: Sequence[str | None], period: float) -> None:
    counts = Counter(digest_of(limit.key_for(key)) for key in keys)
    rows = [(limit.counters[0], key, db.now + period, starts) for key, starts in counts.items()]
    db.insert("rate_uses", ("counter", "key", "expires_at", "starts"), rows, or_add=("starts",))


def digest_of(key: str) -> str:
    """A key may name a customer, and the count of its starts outlives its runs."""
    return key and hashlib.sha256(key.encode()).hexdigest()[:24]


def prune(db: Transaction) -> None:
    if db.lock("rate uses", wait=False):
        db.rows("DELETE FROM flask_jobs.rate_uses WHERE expires_at <= :now", now=db.now)


def take_keys(db: Transaction, ids: list[str]) -> None:
    """From their first attempt until they finish, no other run of an `ordered` job passes these."""
    db.rows("UPDATE flask_jobs.runs SET owns_key = true WHERE id = ANY(:ids)", ids=ids)


def key_owners(db: Transaction, job: JobInfo, keys: Collection[str]) -> dict[str, tuple[str, str]]:
    """The id and stage of the run that owns each key. After a retry by hand it is the oldest."""
    owning = """SELECT coalesce(key, ''), id, stage FROM flask_jobs.runs
        WHERE owns_key AND finished_at IS NULL AND unindexed(job) = ANY(:jobs)"""
    rows = db.rows(
        f"{owning} AND key = ANY(:keys) UNION ALL {owning} AND key IS NULL",
        jobs=list(job.names),
        keys=list(keys),
    )
    return {key: (run_id, stage) for key, run_id, stage in sorted(rows, reverse=True)}
