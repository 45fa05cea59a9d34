"""The runs that a schedule makes, and what its `overlap` says about them."""

from dataclasses import dataclass, field

from flask_jobs.lifecycle import changes, enqueuing
from flask_jobs.lifecycle.events import Event, GiveUp, Skip
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model import codec, declared
from flask_jobs.model.errors import NotFound
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.parameters import with_hosts
from flask_jobs.model.runs import RunRecord, Stage, new_id
from flask_jobs.model.schedule_fields import Overlap
from flask_jobs.model.schedules import Rule, ScheduleRecord
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.store import runs, steps
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import CatchUp

_ARGUMENTS_NAMED = 20
"""In a run's shape, which must fit into an entry of PostgreSQL's index."""


@dataclass
class Fired:
    """What firing has stored."""

    new: list[RunRecord] = field(default_factory=list)
    ended: list[RunRecord] = field(default_factory=list)
    """Earlier runs that the new ones have superseded."""


def job_of(db: Transaction, catalog: Catalog, rule: Rule) -> JobInfo:
    if job := catalog.find(db, rule.job):
        return job
    raise NotFound(f"There is no job called {rule.job!r}.")


def draft(schedule: ScheduleRecord, rule: Rule, job: JobInfo, now: float) -> RunRecord:
    """A run of the schedule, for no slot in particular."""
    has_policy = rule.attempts or rule.retry_in
    return RunRecord(
        new_id(),
        job.name,
        arguments=codec.encode_call(job.name, rule.args, rule.kwargs),
        shape=shape_of(job.parameters.shape(len(rule.args), rule.kwargs), schedule, rule),
        queue=rule.queue or job.options.queue,
        priority=job.options.priority if rule.priority is None else rule.priority,
        enqueued_at=now,
        run_at=now,
        category=job.options.category,
        sensitive=job.options.sensitive or rule.sensitive,
        schedule=schedule.name,
        previous_slot=schedule.last_slot,
        next_slot=schedule.next_at,
        serial=rule.is_serial,
        retry=codec.encode([rule.attempts, rule.retry_in], "retries") if has_policy else None,
    )


def shape_of(call: str, schedule: ScheduleRecord, rule: Rule) -> str:
    """It keeps the run from a worker whose release lacks the schedule or one of its arguments."""
    needed = declared.argument_names(schedule.name, vars(rule))[-_ARGUMENTS_NAMED:]
    return "\n".join([with_hosts(call, rule.host), *needed])


def admit(db: Transaction, rule: Rule, new: list[RunRecord], fired: Fired) -> None:
    """Add runs of one locked schedule to `fired`, skipped where its `overlap` says so."""
    unfinished = runs.lock_unfinished(db, new[0].schedule or "")
    if rule.catch_up != CatchUp.ALL:
        ends = [(run, end) for run in unfinished if (end := _end_if_superseded(db, run, new[0]))]
        fired.ended += changes.apply(db, ends)
        ended = {run.id for run, _ in ends}
        unfinished = [run for run in unfinished if run.id not in ended]
    for run in new:
        if reason := _reason_to_skip(rule, run, unfinished):
            run = decide(run, Skip(reason), db.now)
        else:
            unfinished.append(run)
        fired.new.append(run)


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


def _reason_to_skip(rule: Rule, run: RunRecord, unfinished: list[RunRecord]) -> str | None:
    # Under catch_up="all" every slot is owed a run, so a slot waits its turn.
    is_owed = rule.catch_up == CatchUp.ALL and run.slot is not None
    if rule.overlap == Overlap.SKIP and unfinished and not is_owed:
        has_begun = any(earlier.claims for earlier in unfinished)
        return f"The schedule's last run was still {'going' if has_begun else 'waiting to start'}."
    if rule.is_serial and len(unfinished) > rule.catch_up_limit:
        return f"{rule.catch_up_limit:,} runs of the schedule were already waiting their turn."
    return None
