"""Turns due slots into runs. One transaction moves a schedule on and stores its runs."""

import logging
import math
import time

from flask_jobs.client import firing
from flask_jobs.client.catalog import Catalog
from flask_jobs.model.fleet import ScheduleRecord
from flask_jobs.model.rules import Rule
from flask_jobs.model.runs import RunRecord, to_datetime, to_seconds
from flask_jobs.store import runs, schedules
from flask_jobs.store.outlook import Outlook, outlook
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import CatchUp, Plan, format_duration, plan_slots

logger = logging.getLogger("flask_jobs")

_BATCH = 200
_SET_ASIDE = 60
"""Seconds before a schedule that could not be planned is tried again."""


class Slots:
    def __init__(self, lead: float = 0) -> None:
        self.lead = lead
        """Seconds before its time at which a slot is fired."""
        self._aside: dict[str, float] = {}
        """Schedules to leave alone until a time, by `time.monotonic()`."""

    @property
    def aside_until(self) -> float:
        """When the first schedule that was set aside needs another look."""
        return min(self._aside.values(), default=math.inf)

    def outlook(self, db: Transaction, catalog: Catalog) -> Outlook:
        """What is coming, with only the slots that this process can fire."""
        return outlook(db, catalog.abilities, self._set_aside())

    def fire(self, db: Transaction, catalog: Catalog) -> firing.Fired:
        """Fire a batch of the schedules that are due and that no other process has locked."""
        fired = firing.Fired()
        advanced = []
        by = db.now + self.lead
        for schedule in schedules.lock_due(db, by, catalog.abilities, self._set_aside(), _BATCH):
            early = (schedule.next_at or 0) - db.now
            if early > 0 and runs.any_unfinished(db, schedule.name):  # It may yet finish in time.
                self._aside[schedule.name] = time.monotonic() + early
                continue
            try:
                rule = schedule.rule()
                plan = _plan(schedule, rule, catalog, db.now)
                new = _runs_for(db, schedule, rule, plan, catalog)
            except Exception:  # A custom trigger, or a zone that this host lacks, stops no other.
                logger.exception("The schedule %r could not make its runs.", schedule.name)
                self._aside[schedule.name] = time.monotonic() + _SET_ASIDE
                continue
            if plan.slots:
                firing.admit(db, rule, new, fired)
            else:
                fired.new += new
            next_at = to_seconds(plan.next_at)
            advanced.append(
                schedule._replace(next_at=next_at, last_slot=new[-1].slot, moved_at=db.now)
            )
        if advanced:
            schedules.advance(db, advanced)
        return firing.store(db, fired)

    def _set_aside(self) -> list[str]:
        self._aside = {k: until for k, until in self._aside.items() if time.monotonic() < until}
        return list(self._aside)


def _plan(schedule: ScheduleRecord, rule: Rule, catalog: Catalog, now: float) -> Plan:
    trigger = catalog.trigger(schedule, rule)
    assert trigger is not None  # Only a timed schedule that is declared here, or stored, is due.
    assert schedule.next_at is not None
    return plan_slots(
        trigger,
        due=to_datetime(schedule.next_at),
        now=to_datetime(max(now, schedule.next_at)),
        previous=to_datetime(schedule.last_slot),
        catch_up=CatchUp(rule.catch_up),
        limit=rule.catch_up_limit,
        grace=rule.grace,
    )


def _runs_for(
    db: Transaction, schedule: ScheduleRecord, rule: Rule, plan: Plan, catalog: Catalog
) -> list[RunRecord]:
    """A run for each planned slot or, if all were dropped, one skipped run that says so."""
    job = firing.job_of(db, catalog, rule)
    if not plan.slots:
        run = firing.draft(schedule, rule, job, db.now)._replace(
            slot=to_seconds(plan.last_dropped),
            next_slot=to_seconds(plan.next_at),
            missed=plan.dropped - 1,
        )
        reason = f"No worker saw this slot within {format_duration(rule.grace)} of its time."
        return [firing.skipped(run, db.now, reason)]
    return [
        firing.draft(schedule, rule, job, db.now)._replace(
            slot=slot.at.timestamp(),
            previous_slot=to_seconds(slot.previous),
            next_slot=to_seconds(slot.next),
            missed=plan.dropped if slot is plan.slots[0] else 0,
        )
        for slot in plan.slots
    ]
