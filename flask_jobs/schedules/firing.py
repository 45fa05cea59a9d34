"""The runs that a schedule makes, and what its `overlap` says about them."""

from dataclasses import dataclass, field

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, enqueuing, steering
from flask_jobs.lifecycle.events import Event, GiveUp, Skip
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.errors import NotFound
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.model.schedule_fields import Overlap
from flask_jobs.model.schedules import Rule, ScheduleRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.store import runs, steps
from flask_jobs.timing import CatchUp


@dataclass
class Fired:
    """What firing has stored."""

    new: list[RunRecord] = field(default_factory=list)
    changed: list[RunRecord] = field(default_factory=list)
    """Earlier runs, such as those that the new ones have superseded."""


def job_of(db: Transaction, catalog: Catalog, rule: Rule) -> JobInfo:
    if job := catalog.find(db, rule.job):
        return job
    raise NotFound(f"There is no job called {rule.job!r}.")


def admit(db: Transaction, rule: Rule, new: list[RunRecord], fired: Fired) -> None:
    """Add runs of one locked schedule to `fired`, skipped where its `overlap` says so."""
    found = runs.lock_unfinished(db, new[0].schedule or "")
    unfinished = [run for run in found if not run.backfill]
    is_backfilling = any(run.backfill for run in found)
    if rule.catch_up != CatchUp.ALL:
        ends = [(run, end) for run in unfinished if (end := _end_if_superseded(db, run, new[0]))]
        fired.changed += changes.apply(db, ends)
        ended = {run.id for run, _ in ends}
        unfinished = [run for run in unfinished if run.id not in ended]
    for run in new:
        if reason := _reason_to_skip(rule, run, unfinished, is_backfilling):
            run = decide(run, Skip(reason), db.now)
        else:
            unfinished.append(run)
        fired.new.append(run)


def bring_retry_forward(db: Transaction, schedule: ScheduleRecord) -> list[RunRecord]:
    """That of a slot, which a run with no slot could not stand for. Empty if none is waiting."""
    for run in runs.lock_unfinished(db, schedule.name):
        is_retry = run.error and run.stage in (Stage.READY, Stage.LATER)
        if is_retry and run.slot is not None and not run.backfill:
            return steering.retry(db, [run.id]) or [run]
    return []


def store(db: Transaction, fired: Fired) -> Fired:
    if fired.new:
        enqueuing.add(db, fired.new)
    return fired


def _end_if_superseded(db: Transaction, earlier: RunRecord, new: RunRecord) -> Event | None:
    """How `earlier` ends, if it is a waiting retry or would hold up its schedule for good."""
    if earlier.stage not in (Stage.READY, Stage.LATER):
        return None
    if earlier.claims and steps.latest(db, earlier.id, 1):
        return None  # It is partly done, and a new run would not know which part.
    if earlier.error:
        return GiveUp(earlier.error)
    is_same_lane = (earlier.job, earlier.queue, earlier.shape) == (new.job, new.queue, new.shape)
    if earlier.serial and not is_same_lane and (reason := Fleet(db).why_none_is_eligible(earlier)):
        return Skip(f"Its schedule has changed since. {reason}")
    return None


def _reason_to_skip(
    rule: Rule, run: RunRecord, unfinished: list[RunRecord], is_backfilling: bool
) -> str | None:
    # Under catch_up="all" every slot is owed a run, so a slot waits. So does one that comes while
    # a backfill may be what keeps the last from starting, as by using up a rate.
    has_begun = any(earlier.claims for earlier in unfinished)
    is_owed = rule.catch_up == CatchUp.ALL or (is_backfilling and not has_begun)
    if rule.overlap == Overlap.SKIP and unfinished and not (is_owed and run.slot is not None):
        return f"The schedule's last run was still {'going' if has_begun else 'waiting to start'}."
    if rule.is_serial and len(unfinished) > rule.catch_up_limit:
        return f"{rule.catch_up_limit:,} runs of the schedule were already waiting their turn."
    return None
