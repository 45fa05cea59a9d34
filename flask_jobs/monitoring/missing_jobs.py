"""Schedules whose job is gone. They are still stored, but no worker will fire their slots."""

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.schedules import Fields
from flask_jobs.model.values import validators
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.store import key_values, workers

_BETWEEN_TICKS = 600
"""Seconds for which a release counts as at work after its last tick."""


def jobs_at_work(db: Transaction) -> set[str]:
    """The names of the jobs that workers have now."""
    live = {worker.release for worker in workers.live(db)}
    since = db.now - (_BETWEEN_TICKS if key_values.get(db, key_values.TICKED) else 0)
    at_work = (r for r in workers.releases(db).values() if r.id in live or r.seen_at > since)
    return {name for release in at_work for name in release.job_infos()}


def refuse_if_gone(client: Client, known: Schedule | None, changes: Fields) -> None:
    """Of a schedule whose job is gone, an operator may only change that job, or pause it."""
    if known is None or known.job in client.catalog.jobs:
        return
    is_pause = (
        changes.keys() == {"enabled"} and not _is_on(changes["enabled"]) and not known.retired
    )
    is_same_job = changes.get("job", known.job) == known.job
    if is_same_job and not is_pause and known.job not in client.database.read(jobs_at_work):
        raise InvalidValue(
            "job",
            f"neither this app nor a live worker has the job {known.job!r}, so the schedule cannot "
            "run. Start a worker that has it, choose another job, or delete the schedule.",
        )


def _is_on(enabled: object) -> bool:
    return enabled is None or validators.parse_value("enabled", enabled, validators.flag)
