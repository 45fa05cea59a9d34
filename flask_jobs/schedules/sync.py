"""Brings the stored schedules into line with what code and config declare.

Of the releases that have a live worker, the newest that declares a schedule decides its fields.
So the new side wins a rolling deploy, and after a rollback the old side takes over again.
"""

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import holds
from flask_jobs.log import logger
from flask_jobs.model.schedules import ScheduleRecord, declared_fields
from flask_jobs.model.values import codec, declared
from flask_jobs.model.workers import ReleaseRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.schedules.next_slot import next_slot, with_next_slot
from flask_jobs.store import schedules, workers

_EVENT_GRACE = 600
"""Seconds after which a listener whose workers are all gone retires, and its runs are held."""


def ensure_synced(client: Client) -> None:
    """For a process that may be no worker: fill in what is missing, and overrule no worker."""
    client.database.prepare_once()  # This notices a restore.
    if client.synced is not (catalog := client.catalog):
        if not client.database.read(_is_stored_as_declared, catalog):  # A read waits for no lock.
            client.database.write(sync_schedules, catalog, is_worker=False)
        client.synced = catalog


def _is_stored_as_declared(db: Transaction, catalog: Catalog) -> bool:
    stored = schedules.declared(db)
    catalog.recognise(stored)
    ours = [s for s in stored if s.job in catalog.jobs and not s.retired]
    return (
        bool(workers.releases(db, [catalog.release.id]))
        and {schedule.name for schedule in ours} == catalog.declared.keys()
        and all(_is_up_to_date(schedule, catalog) for schedule in ours)
    )


def sync_schedules(db: Transaction, catalog: Catalog, *, is_worker: bool) -> bool:
    """Returns whether a decision was put off, so that this should be called again."""
    db.lock("declarations")
    stored = {schedule.name: schedule for schedule in schedules.declared(db)}
    catalog.recognise(list(stored.values()))
    workers.add_release(db, catalog.release)
    releases = workers.releases(db)
    mine = releases[catalog.release.id]
    rivals = ({w.release for w in workers.live(db)} & releases.keys()) - {mine.id}
    newer = {rival for rival in rivals if releases[rival].born_at > mine.born_at}
    renamed = _renamed(catalog, stored, releases)
    renamed |= {n: stored[was] for n, was in catalog.former_names.items() if was in stored}
    for name in catalog.declared:
        holder = renamed.get(name) or stored.get(name)
        if holder and holder.retired:
            if newer and not is_worker:
                continue
        elif holder and holder.release in rivals:
            if not is_worker or holder.release in newer:
                continue
        elif holder and _is_up_to_date(holder, catalog):
            continue
        if _take_over(db, catalog, name, renamed.get(name)) and name in renamed:
            stored.pop(renamed[name].name, None)

    wanted = set(catalog.declared).union(*(codec.decode(releases[r].schedules) for r in rivals))
    unwanted = [s for s in stored.values() if s.name not in wanted and not s.retired]
    kept = [s for s in unwanted if not _retire(db, catalog, s, releases, is_worker=is_worker)]
    return bool(kept)


def _is_up_to_date(schedule: ScheduleRecord, catalog: Catalog) -> bool:
    """New values of its secrets make no new release, but they change its identity."""
    is_the_same = schedule.declared == catalog.declared.get(schedule.name)
    return is_the_same and schedule.release == catalog.release.id and not schedule.rule().custom


def declarers_in_this_app(db: Transaction, catalog: Catalog) -> set[schedules.Declarer]:
    """A release that has none of our jobs is another app's, which shares the database."""
    declarers = schedules.declarers(db)
    releases = workers.releases(db, list({owner.release for owner in declarers})).values()
    ours = {r.id for r in releases if not catalog.jobs.keys().isdisjoint(codec.decode(r.jobs))}
    return {owner for owner in declarers if owner.release in ours}


def _renamed(
    catalog: Catalog, stored: dict[str, ScheduleRecord], releases: dict[str, ReleaseRecord]
) -> dict[str, ScheduleRecord]:
    """Schedules that are stored under another name of their job, by the name that they have here.

    Only the release that renamed the job has the alias, and that may be this one or the other.
    """
    found = {}
    foreign = [s for s in stored.values() if s.name not in catalog.declared]
    declarers = {schedule.release for schedule in foreign}
    theirs = {r.id: r.job_infos() for r in releases.values() if r.id in declarers}
    for schedule in sorted(foreign, key=lambda s: (not s.retired, s.moved_at)):
        info = theirs.get(schedule.release or "", {}).get(schedule.job)
        for alias in info.names if info else [schedule.job]:
            if (job := catalog.jobs.get(alias)) and schedule.name.startswith(schedule.job):
                name = job.name + schedule.name.removeprefix(schedule.job)
                if name in catalog.declared and not (schedule.retired and name in stored):
                    found[name] = schedule
    return found


def _take_over(db: Transaction, catalog: Catalog, name: str, former: ScheduleRecord | None) -> bool:
    """Store this release's declaration. Slots, edits and history move over from `former`."""
    known = schedules.lock(db, name)
    if former := former and schedules.lock(db, former.name):
        known = former._replace(name=name)
    schedule = (known or ScheduleRecord(name))._replace(
        declared=catalog.declared[name], release=catalog.release.id, retired=False
    )
    before = declared_fields(known.declared if known else None)
    was_secret = {p: v for p, v in declared.arguments(before).items() if p in catalog.secrets[name]}
    # Before format 3, an edit of one argument stored a copy of the others too.
    edits = declared.without_values(codec.decode(schedule.edits), was_secret)
    schedule = schedule._replace(edits=codec.encode(edits, "the schedule"))
    try:
        if known and _custom_trigger_has_changed(schedule, catalog, db.now):
            schedule = schedule._replace(next_at=None)
        schedule = with_next_slot(schedule, known.rule() if known else None, catalog, db.now)
    except Exception:  # A custom trigger is the app's code, and must not stop other schedules.
        logger.exception("The trigger of the schedule %r failed.", name)
        return False
    schedules.save(db, schedule)
    if former:
        schedules.move_history(db, former.name, name)
        schedules.delete(db, former.name)
    return True


def _custom_trigger_has_changed(schedule: ScheduleRecord, catalog: Catalog, now: float) -> bool:
    """An object cannot be stored and compared, so it is asked for the stored slot again."""
    rule = schedule.rule()
    if not rule.custom or schedule.next_at is None or schedule.next_at <= now:
        return False
    # It was worked out from the last slot or, after a resume or a change, from that moment.
    starts = (schedule.last_slot or schedule.anchor, schedule.moved_at)
    first = [next_slot(schedule, rule, catalog, at) for at in starts]
    again = [next_slot(schedule, rule, catalog, at) for at in starts]
    # One with jitter never repeats an answer. Moving its slot each time would put it off for good.
    return first == again and schedule.next_at not in first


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
    is_listening = schedule.listens_to and schedule.rule().enabled
    may_return = is_listening and owner and db.now - owner.seen_at < _EVENT_GRACE
    if not is_removed and (may_return or not is_worker):
        return False
    if locked := schedules.lock(db, schedule.name):
        retired = locked._replace(retired=True)
        schedules.save(db, retired._replace(next_at=None, needs="") if is_removed else retired)
        if not is_removed:
            holds.block_ready_events(db, schedule.name)
    return True
