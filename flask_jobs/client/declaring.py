"""Brings the stored schedules into line with what code and config declare.

Of the releases that have a live worker, the newest that declares a schedule decides its fields.
So the new side wins a rolling deploy, and after a rollback the old side takes over again.
"""

import logging

from flask_jobs.client.catalog import Catalog
from flask_jobs.client.client import Client
from flask_jobs.client.positions import next_slot, positioned
from flask_jobs.model import codec
from flask_jobs.model.fleet import ReleaseRecord, ScheduleRecord
from flask_jobs.store import schedules, workers
from flask_jobs.store.transaction import Transaction

logger = logging.getLogger("flask_jobs")

_EVENT_GRACE = 600
"""Seconds that events still make runs for a job whose workers are all gone, as in a restart."""


def ensure_declared(client: Client) -> None:
    """For a process that may be no worker: fill in what is missing, and overrule no worker."""
    if client.declared is not (catalog := client.catalog):
        client.database.write(declare, catalog, is_worker=False)
        client.declared = catalog


def declare(db: Transaction, catalog: Catalog, *, is_worker: bool) -> bool:
    """Returns whether a decision was put off, so that this should be called again."""
    db.lock("declarations")
    workers.add_release(db, catalog.release)
    releases = workers.releases(db)
    mine = releases[catalog.release.id]
    rivals = {w.release for w in workers.live(db)} & releases.keys() - {mine.id}
    stored = {schedule.name: schedule for schedule in schedules.declared(db)}
    for name in catalog.declared:
        known = stored.get(name)
        if known and known.release in rivals and not known.retired:
            if not is_worker or releases[known.release].born_at > mine.born_at:
                continue
        elif known and known.release == mine.id and not (known.retired or known.rule().custom):
            continue
        _take_over(db, catalog, name)

    wanted = set(catalog.declared).union(*(codec.decode(releases[r].schedules) for r in rivals))
    unwanted = [s for s in stored.values() if s.name not in wanted and not s.retired]
    kept = [s for s in unwanted if not _retire(db, catalog, s, releases, is_worker=is_worker)]
    return bool(kept)


def _take_over(db: Transaction, catalog: Catalog, name: str) -> None:
    known = schedules.lock(db, name)
    schedule = (known or ScheduleRecord(name))._replace(
        declared=catalog.declared[name], release=catalog.release.id, retired=False
    )
    try:
        if known and _custom_trigger_has_changed(schedule, catalog, db.now):
            schedule = schedule._replace(next_at=None)
        schedule = positioned(schedule, known.rule() if known else None, catalog, db.now)
    except Exception:  # A custom trigger is the app's code, and must not stop other schedules.
        logger.exception("The trigger of the schedule %r failed.", name)
    else:
        schedules.save(db, schedule)


def _custom_trigger_has_changed(schedule: ScheduleRecord, catalog: Catalog, now: float) -> bool:
    """An object cannot be stored and compared, so it is asked for the stored slot again."""
    rule = schedule.rule()
    if not rule.custom or schedule.next_at is None or schedule.next_at <= now:
        return False
    return (
        next_slot(schedule, rule, catalog, schedule.last_slot or schedule.anchor)
        != schedule.next_at
    )


def _retire(
    db: Transaction,
    catalog: Catalog,
    schedule: ScheduleRecord,
    releases: dict[str, ReleaseRecord],
    *,
    is_worker: bool,
) -> bool:
    # Without the job, this process cannot tell a removed schedule from one whose workers are down.
    is_removed = schedule.job in catalog.jobs
    owner = releases.get(schedule.release or "")
    may_return = schedule.event and owner and db.now - owner.seen_at < _EVENT_GRACE
    if not is_removed and (may_return or not is_worker):
        return False
    if locked := schedules.lock(db, schedule.name):
        next_at = None if is_removed else locked.next_at
        schedules.save(db, locked._replace(retired=True, next_at=next_at))
    return True
