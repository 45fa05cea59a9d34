"""Says in words why a queued run has not started."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import timedelta

from flask_jobs.client.client import Client
from flask_jobs.lifecycle import dependencies
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import CRASHES_BEFORE_ALONE
from flask_jobs.model.runs import QUEUED_STAGES, RunRecord, Stage, State
from flask_jobs.model.steps import SNOOZED, Kind, StepRecord
from flask_jobs.model.workers import Activity
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.schedules.held_events import KEPT_WHILE_AWAY
from flask_jobs.store import limits, pauses, runs, schedules, search, steps
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import format_duration

_RUNS_NAMED = 20


@dataclass(frozen=True, slots=True)
class Reason:
    text: str
    runs: list[str] = field(default_factory=list)
    """The ids of runs that it is waiting for."""


def why_waiting(client: Client, run: RunRecord) -> Reason | None:
    """None for a run that is not queued."""
    if run.state != State.QUEUED:
        return None
    return client.database.read(_reason, run, client.catalog.names_of(run.job))


def has_worker(client: Client, run: RunRecord) -> bool:
    """Whether a worker that may take the run is at work, and not resting between requests."""
    eligible = client.database.read(Fleet).eligible(run)
    return any(worker.activity == Activity.WORKING for worker in eligible)


def could_take_it_here(client: Client, run: RunRecord) -> bool:
    """Whether a worker in this process, with the app's settings, may take the run."""
    here = client.eligibility(client.settings.queues, client.registry.reserved_queues)
    return not here.obstacle(run)


def _reason(db: Transaction, run: RunRecord, job_names: Collection[str]) -> Reason:
    if run.stage not in QUEUED_STAGES:
        return Reason(f"It is at the stage {run.stage!r}, which only a newer Flask-Jobs knows.")
    pause = pauses.get(db).holding(run.queue, job_names)
    if reason := _why_not_ready(db, run):
        further = filter(None, [pause, _why_not_later(db, run)])
        return replace(reason, text=" ".join([reason.text, *further]))
    return Reason(pause) if pause else _why_not_taken(db, run)


def _why_not_ready(db: Transaction, run: RunRecord) -> Reason | None:
    if run.is_waiting and (step := steps.get(db, run.id, run.at_step or 0)):
        return Reason(_wait(step, db.now))
    if (
        run.parent
        and run.stage == Stage.BLOCKED
        and not dependencies.prerequisites_of(db, run.id, 1)
    ):
        return Reason("It starts once all the children of its parent are stored.", [run.parent])
    if run.stage == Stage.BLOCKED and run.event:
        listener = schedules.get(db, run.schedule or "")
        if listener and listener.retired:
            days = KEPT_WHILE_AWAY.days
            return Reason(f"No live worker has its job, {run.job!r}. It is kept for {days} days.")
        return Reason(f"Its listener, {run.schedule!r}, is paused. It starts when that is resumed.")
    if run.stage == Stage.BLOCKED:
        return _prerequisites(db, run)
    if run.run_at > db.now and run.stage == Stage.LATER:
        return Reason(_due(run, db.now))
    return None


def _why_not_later(db: Transaction, run: RunRecord) -> str | None:
    """What would keep the run from starting once it is ready, although workers are live."""
    if run.stage == Stage.BLOCKED and run.event and not run.claims:
        return None  # A held event's own reason says what it lacks.
    fleet = Fleet(db)
    return fleet.why_none_is_eligible(run) if fleet.available else None


def _why_not_taken(db: Transaction, run: RunRecord) -> Reason:
    fleet = Fleet(db)
    if text := fleet.why_none_is_eligible(run):
        return Reason(text)
    eligible = fleet.eligible(run)
    running = runs.running(db)
    job = fleet.available[eligible[0]].jobs[run.job]
    if reason := held_back(db, run, job, running):
        return reason
    if holders := fleet.filling_queue(run, running):
        text = f"The queue {run.queue!r} has all the threads that JOBS_QUEUE_THREADS gives it."
        return Reason(text, [holder.id for holder in holders[:_RUNS_NAMED]])
    if run.crashes >= CRASHES_BEFORE_ALONE:
        return Reason(
            f"Its worker crashed {run.crashes} times, so it waits until it can run alone."
        )
    if all(sum(other.worker == w.id for other in running) >= w.threads for w in eligible):
        return Reason("Every thread of the workers that can take it is busy.")
    return Reason("It is ready, and a worker will take it in its turn.")


def _due(run: RunRecord, now: float) -> str:
    if run.at_step == SNOOZED:
        subject = "It has snoozed, and"
    else:
        subject = "Its next attempt" if run.attempt else "It"
    is_debounced = run.fingerprint and run.option("debounce")
    unless = ", unless the same call comes again" if is_debounced else ""
    return f"{subject} is due in {_time_left(run.run_at, now)}{unless}."


def _wait(step: StepRecord, now: float) -> str:
    left = step.until and _time_left(step.until, now)
    if step.kind == Kind.GATHER:
        counts = f"{step.ended:,} of {step.children:,} have ended"
        return f"It waits for the children of {step.name!r}: {counts}."
    if step.kind == Kind.WAIT:
        return f"It waits at {step.name!r} for another {left}."
    limit = f", for another {left} at most" if left else ""
    return f"It waits for the notification {step.name!r}{limit}."


def _time_left(until: float, now: float) -> str:
    return format_duration(timedelta(seconds=max(1, round(until - now))))


def _prerequisites(db: Transaction, run: RunRecord) -> Reason:
    others = "another run has" if run.waiting_for == 1 else f"{run.waiting_for:,} other runs have"
    ending = "finished" if run.option("when") == "finished" else "succeeded"
    text = f"It starts once {others} {ending}."
    ids = dependencies.prerequisites_of(db, run.id, _RUNS_NAMED)
    if ended := next((p for p in search.in_full(db, ids) if p.finished_at), None):
        text += f" Run {ended.id} is {ended.state}, so retry that one too."
    return Reason(text, ids)


def held_back(
    db: Transaction, run: RunRecord, job: JobInfo, running: list[RunRecord]
) -> Reason | None:
    """Why a ready run is not free to start, even on a free thread."""
    return _turn(db, run) or _limit(db, run, job, running)


def _turn(db: Transaction, run: RunRecord) -> Reason | None:
    if not (run.serial and run.schedule):
        return None
    ahead = [
        other.id
        for other in runs.unfinished(db, run.schedule)
        if other.serial and (other.id < run.id or other.stage == Stage.RUNNING)
    ]
    text = f"The runs of the schedule {run.schedule!r} go one at a time, in order."
    return Reason(text, sorted(ahead)[:_RUNS_NAMED]) if ahead else None


def _limit(
    db: Transaction, run: RunRecord, job: JobInfo, running: list[RunRecord]
) -> Reason | None:
    scope = f"{job.name!r}" + (f" with the key {run.key!r}" if run.key else "")
    rivals = [other.id for other in running if other.job in job.names and other.key == run.key]
    key = run.key or ""
    if job.options.ordered:
        holder, _ = limits.key_holders(db, job, [key]).get(key, (run.id, ""))
        if holder != run.id:
            return Reason(
                f"The job {scope} is ordered, and an earlier run has not finished.", [holder]
            )
    if (limit := job.options.concurrency) and len(rivals) >= limit:
        return Reason(
            f"The job {scope} is at its concurrency limit of {limit}.", rivals[:_RUNS_NAMED]
        )
    if (rate := job.options.rate) and limits.recent_starts(db, job, [key])[key] >= rate.count:
        return Reason(f"The job {scope} is at its rate limit of {rate}.")
    return None
