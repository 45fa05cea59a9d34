"""How much of its `concurrency` and `rate` a job has used. A run without a key has the key ""."""

from collections import Counter
from collections.abc import Collection, Sequence

from flask_jobs.model.jobs import JobInfo
from flask_jobs.store.transaction import Transaction


def running(db: Transaction, jobs: Collection[str]) -> Counter[str]:
    # Few runs are running and many have this job, so only the stage goes into the query.
    rows = db.rows("SELECT job, key FROM flask_jobs.runs WHERE stage = 'running'")
    return Counter(key or "" for job, key in rows if job in jobs)


def recent_starts(db: Transaction, job: JobInfo, keys: Collection[str]) -> Counter[str]:
    """For each key, the starts that still count against the job's rate."""
    assert job.options.rate is not None
    # One that would count for over twice the period was made before the clock was put back.
    latest = db.now + 2 * job.options.rate.period.total_seconds() + 1
    # A subquery for each key, since PostgreSQL would read all of the job's rows to match a list.
    statement = """SELECT given.value, (SELECT coalesce(sum(starts), 0) FROM flask_jobs.rate_uses
        WHERE job = :job AND key = given.value AND expires_at > :now AND expires_at < :latest)
    FROM unnest(CAST(:keys AS text[])) AS given (value)"""
    starts = Counter[str]()
    for name in job.names:
        rows = db.rows(statement, job=name, keys=list(keys), now=db.now, latest=latest)
        starts.update(dict(rows))
    return starts


def record_starts(db: Transaction, job: str, keys: Sequence[str], period: float) -> None:
    rows = [(job, key, db.now + period, starts) for key, starts in Counter(keys).items()]
    db.insert("rate_uses", ("job", "key", "expires_at", "starts"), rows, or_add=("starts",))


def prune(db: Transaction) -> None:
    if db.lock("rate uses", wait=False):
        db.rows("DELETE FROM flask_jobs.rate_uses WHERE expires_at <= :now", now=db.now)


def take_keys(db: Transaction, ids: list[str]) -> None:
    """From their first attempt until they finish, no other run of an `ordered` job passes these."""
    db.rows("UPDATE flask_jobs.runs SET owns_key = true WHERE id = ANY(:ids)", ids=ids)


def key_owners(db: Transaction, job: JobInfo, keys: Collection[str]) -> dict[str, tuple[str, str]]:
    """The id and stage of the run that owns each key. After a retry by hand it is the oldest."""
    owning = """SELECT coalesce(key, ''), id, stage FROM flask_jobs.runs
        WHERE owns_key AND finished_at IS NULL AND job || '' = ANY(:jobs)"""
    rows = db.rows(
        f"{owning} AND key = ANY(:keys) UNION ALL {owning} AND key IS NULL",
        jobs=list(job.names),
        keys=list(keys),
    )
    return {key: (run_id, stage) for key, run_id, stage in sorted(rows, reverse=True)}
