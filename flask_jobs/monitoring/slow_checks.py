"""The checks that only `doctor` has time for: the whole file, its disk, outboxes, waiting runs."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.database import disks
from flask_jobs.database.location import engines_of
from flask_jobs.database.sqlite import SQLite
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.limits import LATE_AFTER, PAGE_SIZE
from flask_jobs.model.runs import QUEUED_STAGES, Stage
from flask_jobs.monitoring.formatting import plural
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.store import lanes, pauses, schedules, search


class Finding(NamedTuple):
    fault: str
    text: str
    advice: str
    is_outage: bool


def findings(client: Client) -> Iterator[Finding]:
    database = client.database
    if isinstance(database, SQLite) and (kind := disks.network_disk(database.path.resolve())):
        yield Finding(
            "network_disk",
            f"The jobs database is on {kind}, where SQLite's locks cannot be relied on.",
            "Set JOBS_DATABASE_URL to a file on a local disk, or to PostgreSQL.",
            is_outage=False,
        )
    if damage := database.find_damage():
        advice = "Put a backup in its place with `flask jobs restore FILE`."
        yield Finding("database", f"The jobs database is corrupt: {damage}", advice, True)
    if engines_of(client.app):
        yield from _in_outboxes(client)
    yield from database.read(_runs_without_code)


def aliases_in_use(client: Client) -> list[str]:
    """The former names of jobs that a stored run, schedule or pause still goes by."""
    jobs = client.catalog.jobs
    aliases = [name for name in sorted(jobs) if name != jobs[name].name and name[0] != "@"]
    return [alias for alias in aliases if client.database.read(_is_in_use, alias)]


def _is_in_use(db: Transaction, job: str) -> bool:
    stages = [str(stage) for stage in (*QUEUED_STAGES, Stage.RUNNING, Stage.FAILED)]
    return (
        job in pauses.get(db).jobs
        or any(not s.retired for s in schedules.page(db, PAGE_SIZE, jobs=[job])[0])
        or search.count(db, search.RunFilter(jobs=[job], stages=stages)) > 0
    )


def _runs_without_code(db: Transaction) -> list[Finding]:
    """The health check finds these only once they are ready, which may be months after a deploy."""
    fleet, counts = Fleet(db), Counter[str]()
    for lane, count in lanes.to_come(db) if fleet.available else ():
        if reason := fleet.why_none_is_eligible(lane):
            counts[reason] += count
    return [
        Finding(
            "no_code",
            f"{plural(count, 'waiting run')} will not start when due. {reason}",
            "Start a worker that can take them, add an old name to aliases=, or cancel them.",
            is_outage=False,
        )
        for reason, count in counts.items()
    ]


def _in_outboxes(client: Client) -> Iterator[Finding]:
    from flask_jobs.client.outbox import moving  # Loads SQLAlchemy.

    for label, late, foreign in moving.left_behind(client, LATE_AFTER):
        if late:
            yield Finding(
                "outbox",
                f"The outbox in {label} has {plural(late, 'row')} that no worker has moved.",
                "Start a worker of this app. Its log says if it cannot reach that database.",
                is_outage=True,
            )
        if foreign:
            yield Finding(
                "foreign_outbox",
                f"The outbox in {label} has {plural(foreign, 'row')} for another jobs database, "
                "as after a dump was restored. They will not run here.",
                "Unless another app shares the table flask_jobs_outbox, delete those rows.",
                is_outage=False,
            )
