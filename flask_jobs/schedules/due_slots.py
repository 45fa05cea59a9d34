"""Turns due slots into runs. One transaction moves a schedule on and stores its runs."""

import math
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle.events import Skip
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.log import logger
from flask_jobs.model.runs import RunRecord, to_datetime, to_seconds
from flask_jobs.model.schedules import Rule, ScheduleRecord, draft
from flask_jobs.registry.catalog import Catalog
from flask_jobs.schedules import firing
from flask_jobs.store import schedules
from flask_jobs.store.lanes import NextDue, next_due
from flask_jobs.timing import CatchUp, Plan, format_duration, plan_slots

_BATCH = 200
_POSTPONE_FOR = 60
"""Seconds before a schedule that could not be planned is tried again."""


class DueSlots:
    def __init__(self) -> None:
        self._postponed_until: dict[str, float] = {}
        """By schedule, in `clock.monotonic()`."""
        self.only_jobs: Collection[str] | None = None
        """For tests."""

    @property
    def retry_at(self) -> float:
        """When the first postponed schedule is to be tried again."""
        return min(self._postponed_until.values(), default=math.inf)

    def next_due(self, db: Transaction, catalog: Catalog) -> NextDue:
        """What is coming, with only the slots that this process can fire."""
        return next_due(db, catalog.fireable_for(self.only_jobs), self._postponed())

    def fire(self, db: Transaction, catalog: Catalog) -> firing.Fired:
        """Fire a batch of the schedules that are due and that no other process has locked."""
        fired = firing.Fired()
        advanced = []
        for schedule in schedules.lock_due(
            db, catalog.fireable_for(self.only_jobs), self._postponed(), _BATCH
        ):
            try:
                rule = schedule.rule()
                plan = _plan(schedule, rule, catalog, db.now)
                new = _runs_for(db, schedule, rule, plan, catalog)
            except Exception:  # A custom trigger, or a zone that this host lacks, stops no other.
                logger.exception("The schedule %r could not make its runs.", schedule.name)
                self._postponed_until[schedule.name] = clock.monotonic() + _POSTPONE_FOR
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

    def _postponed(self) -> list[str]:
        now = clock.monotonic()
        self._postponed_until = {k: at for k, at in self._postponed_until.items() if now < at}
        return list(self._postponed_until)


def _plan(schedule: ScheduleRecord, rule: Rule, catalog: Catalog, now: float) -> Plan:
    trigger = catalog.trigger(schedule, rule)
    assert trigger is not None  # Only a timed schedule that is declared here, or stored, is due.
    assert schedule.next_at is not None
    # After its end, only the slots that it missed before then are left.
    _, end = rule.window
    until = min(now, end)
    plan = plan_slots(
        trigger,
        due=to_datetime(schedule.next_at),
        now=to_datetime(until),
        previous=to_datetime(schedule.last_slot),
        catch_up=CatchUp(rule.catch_up),
        limit=rule.catch_up_limit,
        grace=rule.grace - timedelta(seconds=now - until),
    )
    return replace(plan, next_at=None) if plan.next_at and plan.next_at.timestamp() > end else plan


def _runs_for(
    db: Transaction, schedule: ScheduleRecord, rule: Rule, plan: Plan, catalog: Catalog
) -> list[RunRecord]:
    """A run for each planned slot or, if all were dropped, one skipped run that says so."""
    job = firing.job_of(db, catalog, rule)
    if not plan.slots:
        run = draft(schedule, rule, job, db.now)._replace(
            slot=to_seconds(plan.last_dropped),
            next_slot=to_seconds(plan.next_at),
            missed=plan.dropped - 1,
        )
        reason = f"No worker saw this slot within {format_duration(rule.grace)} of its time."
        return [decide(run, Skip(reason), db.now)]
    return [
        draft(schedule, rule, job, db.now)._replace(
            slot=slot.at.timestamp(),
            previous_slot=to_seconds(slot.previous),
            next_slot=to_seconds(slot.next),
            missed=plan.dropped if slot is plan.slots[0] else 0,
        )
        for slot in plan.slots
    ]
