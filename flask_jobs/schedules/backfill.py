"""Makes one more run for each of a schedule's past slots in a range."""

from datetime import date, timedelta

from flask_jobs.lifecycle import enqueuing
from flask_jobs.model import limits, validators
from flask_jobs.model.drafts import draft
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.runs import RunRecord, to_datetime, to_seconds
from flask_jobs.model.schedule_fields import Overlap
from flask_jobs.model.schedules import ScheduleRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.schedules import firing
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import moment_of, parse_bound, slot_before, slots_after, stored_zone

_INSTANT = timedelta(microseconds=1)

Slots = list[tuple[float | None, float, float | None]]
"""Each with the one before it and the one after it."""


def slots_between(
    schedule: ScheduleRecord, catalog: Catalog, start: date | str, end: date | str, now: float
) -> Slots:
    """From `start` up to and not including `end`. With no zone, they are in the schedule's."""
    rule = schedule.rule()
    if (trigger := catalog.trigger(schedule, rule)) is None:
        raise InvalidValue(
            "name", f"{schedule.name!r} has no slots that this process can work out."
        )
    zone = stored_zone(rule.timezone)
    first, until = (
        moment_of(validators.parse_value(field, given, parse_bound), zone, is_end=False)
        for field, given in (("start", start), ("end", end))
    )
    if until < first:
        raise InvalidValue("end", "it is before the start.")
    first = to_datetime(max(first.timestamp(), rule.window[0]))
    slots: list[float] = []
    following = None
    for slot in (slot.timestamp() for slot in slots_after(trigger, first - _INSTANT)):
        if slot >= until.timestamp() or not rule.is_open_at(slot):
            following = slot
            break
        if slot > now:
            raise InvalidValue("end", f"the slot {to_datetime(slot)} is yet to come.")
        if len(slots) == limits.BACKFILL_SLOTS:
            raise InvalidValue("end", f"that is over the limit of {limits.BACKFILL_SLOTS:,} slots.")
        slots.append(slot)
    previous = to_seconds(slot_before(trigger, first))
    return list(zip([previous, *slots], slots, [*slots[1:], following], strict=False))


def store(
    db: Transaction, schedule: ScheduleRecord, catalog: Catalog, slots: Slots
) -> list[RunRecord]:
    rule = schedule.rule()
    job = firing.job_of(db, catalog, rule)
    job.parameters.check(job.name, rule.args, rule.kwargs)
    is_serial = rule.overlap != Overlap.ALLOW
    new = [
        draft(schedule, rule, job, db.now)._replace(
            previous_slot=previous,
            slot=slot,
            next_slot=following,
            backfill=True,
            serial=is_serial,
            kept_for=job.options.keep.total_seconds(),
        )
        for previous, slot, following in slots
    ]
    return enqueuing.add_in_line(db, new) if is_serial else enqueuing.add(db, new)
