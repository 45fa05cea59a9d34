"""Works out a schedule's next slot after its fields have changed."""

from dataclasses import replace
from datetime import datetime, timedelta

from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.runs import to_datetime
from flask_jobs.model.schedules import APPLICATION_START, Rule, ScheduleRecord
from flask_jobs.registry.catalog import Catalog, needs_for
from flask_jobs.timing import Interval, stored_zone, upcoming


def with_next_slot(
    schedule: ScheduleRecord, before: Rule | None, catalog: Catalog, now: float
) -> ScheduleRecord:
    """`schedule`, ready to save. `before` is its former rule, or None if it is new."""
    rule = schedule.rule()
    moment = to_datetime(now)
    has_begun = schedule.last_slot is not None or bool(
        before and before.every and schedule.anchor <= now
    )
    if before is None or not rule.has_slots_of(before):
        anchor = schedule.anchor
        if not (before and _keeps_anchor(before, rule, has_begun=has_begun)):
            kept = before and _on_the_same_days(before, rule, anchor, has_begun=has_begun)
            anchor = (kept or rule.anchor_from(moment, with_delay=not has_begun)).timestamp()
        schedule = schedule._replace(anchor=anchor, next_at=None)

    if not (rule.enabled and rule.is_timed):
        schedule = schedule._replace(next_at=None)
    elif schedule.next_at is None:
        # The last slot is still ahead if the clock has been put back, and must not fire again.
        last = schedule.last_slot or now
        after = to_datetime(last) if now < last <= now + limits.CLOCK_CORRECTION else moment
        # Only a new interval runs at once: resuming and editing never catch up.
        is_ahead = not has_begun and to_datetime(schedule.anchor) > after
        starts = rule.every and (before is None or is_ahead) and rule.is_open_at(schedule.anchor)
        next_at = (
            schedule.anchor if starts else next_slot(schedule, rule, catalog, after.timestamp())
        )
        schedule = schedule._replace(next_at=next_at, moved_at=now)
    return schedule._replace(
        job=rule.job,
        title=rule.title,
        listens_to=rule.on,
        on_start=rule.enabled and (rule.run_on_start or rule.on == APPLICATION_START),
        is_expected=bool(rule.expect_within),
        needs=needs_for(schedule.name, schedule.declared) if schedule.declared else rule.job,
        untrimmed=before is not None,
    )


def next_slot(schedule: ScheduleRecord, rule: Rule, catalog: Catalog, after: float) -> float | None:
    if (trigger := catalog.trigger(schedule, rule)) is None:
        raise InvalidValue(
            "trigger", f"only a process that declares {schedule.name!r} can work out its slots."
        )
    start, end = rule.window
    after = max(after, start - 1e-3)  # Just before it, or a slot at the very start would be lost.
    slots = upcoming(trigger, to_datetime(after), 1)
    return slots[0].timestamp() if slots and slots[0].timestamp() <= end else None


def _keeps_anchor(before: Rule, rule: Rule, *, has_begun: bool) -> bool:
    """`delay` only places the first slot, so after that a change of it moves no grid."""
    if rule.start and (rule.window[0], rule.every) != (before.window[0], before.every):
        return False
    is_first_slot_the_same = (rule.delay, rule.window[0]) == (before.delay, before.window[0])
    return rule.has_anchor_of(before) and (has_begun or is_first_slot_the_same)


def _on_the_same_days(
    before: Rule, rule: Rule, anchor: float, *, has_begun: bool
) -> datetime | None:
    """The anchor for an interval of several days of which only the time or the zone changes."""
    day = timedelta(days=1)
    if not all(r.every and r.every > day and not r.every % day for r in (before, rule)):
        return None
    as_before = replace(rule, starting_at=before.starting_at, timezone=before.timezone)
    if not _keeps_anchor(before, as_before, has_begun=has_begun):
        return None
    try:
        grid = before.trigger(to_datetime(anchor))
    except ValueError:  # Its zone is unknown on this host.
        return None
    zone = stored_zone(rule.timezone)
    return grid.anchor_at(rule.starting_at, zone) if isinstance(grid, Interval) else None
