"""Says in words why a queued run has not started."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import holds, joins
from flask_jobs.lifecycle.holds import Awaited
from flask_jobs.model import limits
from flask_jobs.model.runs import Obstacle, RunRecord, State
from flask_jobs.model.steps import SNOOZED, Kind, StepRecord
from flask_jobs.model.workers import Activity
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.registry.gate import Gate, Obstacles
from flask_jobs.store import lanes, runs, schedules, search, steps, workers
from flask_jobs.timing import format_duration

_RUNS_NAMED = 20


@dataclass(frozen=True, slots=True)
class Reason:
    text: str
    runs: list[str] = field(default_factory=list)
    """The ids of runs that it is waiting for."""


def why_waiting(client: Client, run: RunRecord) -> Reason | None:
    """None for a run that is not queued."""
    return client.database.read(_reason, run, client.catalog) if run.state == State.QUEUED else None


def has_worker(client: Client, run: RunRecord) -> bool:
    """Whether a worker that may take the run is at work: neither resting nor late."""

    def read(db: Transaction) -> bool:
        eligible = Fleet(db).eligible(run)
        return any(w.activity == Activity.WORKING and not w.is_late(db.now) for w in eligible)

    return client.database.read(read)


def has_late_worker(client: Client) -> bool:
    return client.database.read(lambda db: any(w.is_late(db.now) for w in workers.live(db)))


def could_take_it_here(client: Client, run: RunRecord) -> bool:
    """Whether a worker in this process, with the app's settings, may take the run."""
    here = client.eligibility(client.settings.queues, client.registry.reserved_queues)
    return not here.obstacle(run)


def _reason(db: Transaction, run: RunRecord, catalog: Catalog) -> Reason:
    obstacles = Obstacles(db, catalog)
    fleet, pause = obstacles.fleet, obstacles.pause_of(run)
    match obstacle := obstacles.of(run):
        case None:
            return _why_not_taken(db, run, fleet)
        case Obstacle.HELD if run.event and not run.claims:
            return _followed_by(_listener(db, run), pause)
        case Obstacle.HELD | Obstacle.NOT_DUE:
            # With what would keep it from starting once it is ready, although workers are live.
            stranded = fleet.why_none_is_eligible(run) if fleet.available else None
            return _followed_by(_why_not_ready(db, run, obstacle), pause, stranded)
        case Obstacle.SCHEDULE:
            text = f"The runs of the schedule {run.schedule!r} go one at a time, in order."
            return Reason(text, lanes.ahead_of(db, run.id, _RUNS_NAMED))
        case Obstacle.ORDERED | Obstacle.CONCURRENCY | Obstacle.RATE:
            return _limit(run, obstacles.gate(run))
    return Reason(pause or fleet.why_none_is_eligible(run) or "")


def _followed_by(reason: Reason, *sentences: str | None) -> Reason:
    return replace(reason, text=" ".join([reason.text, *filter(None, sentences)]))


def _why_not_ready(db: Transaction, run: RunRecord, obstacle: Obstacle) -> Reason:
    if run.is_waiting and (step := steps.get(db, run.id, run.at_step or 0)):
        return Reason(_wait(db, step))
    return _prerequisites(db, run) if obstacle is Obstacle.HELD else Reason(_due(run, db.now))


def _listener(db: Transaction, run: RunRecord) -> Reason:
    listener = schedules.get(db, run.schedule or "")
    if listener and listener.retired:
        return Reason(f"No live worker has its job, {run.job!r}. It is kept until one has.")
    return Reason(f"Its listener, {run.schedule!r}, is paused. It starts when that is resumed.")


def _why_not_taken(db: Transaction, run: RunRecord, fleet: Fleet) -> Reason:
    running = runs.running(db)
    if holders := fleet.filling_queue(run, running):
        text = f"The queue {run.queue!r} has all the threads that JOBS_QUEUE_THREADS gives it."
        return Reason(text, [holder.id for holder in holders[:_RUNS_NAMED]])
    if run.crashes >= limits.CRASHES_BEFORE_ALONE:
        return Reason(
            f"Its worker crashed {run.crashes} times, so it waits until it can run alone."
        )
    eligible = fleet.eligible(run)
    if all(worker.is_late(db.now) for worker in eligible):
        return Reason("Every worker that can take it has missed its heartbeats, and may be dead.")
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


def _wait(db: Transaction, step: StepRecord) -> str:
    left = step.until and _time_left(step.until, db.now)
    if step.kind == Kind.GATHER:
        counts = f"{sum(steps.endings(db, step)):,} of {step.children:,} have ended"
        return f"It waits for the children of {step.name!r}: {counts}."
    if step.kind == Kind.WAIT:
        return f"It waits at {step.name!r} for another {left}."
    limit = f", for another {left} at most" if left else ""
    return f"It waits for the notification {step.name!r}{limit}."


def _time_left(until: float, now: float) -> str:
    return format_duration(timedelta(seconds=max(1, round(until - now))))


def _prerequisites(db: Transaction, run: RunRecord) -> Reason:
    held = holds.of(db, run.id, limits.DEPENDENCIES)
    others = "another run has" if len(held) == 1 else f"{len(held):,} other runs have"
    ending = "finished" if any(hold.kind == Awaited.END for hold in held) else "succeeded"
    text = f"It starts once {others} {ending}."
    ids = joins.prerequisites_of(db, run, _RUNS_NAMED)
    if ended := next((p for p in search.in_full(db, ids) if p.finished_at), None):
        text += f" Run {ended.id} is {ended.state}, so retry that one too."
    return Reason(text, ids)


def _limit(run: RunRecord, gate: Gate) -> Reason:
    obstacle, limit = gate.barrier(run) or (None, None)
    with_key = f" with the key {run.key!r}" if run.key else ""
    subject = f"The job {gate.job.name!r}{with_key}"
    if limit is None:
        owner, _ = gate.owners[run.key or ""]
        return Reason(f"{subject} is ordered, and an earlier run has not finished.", [owner])
    is_rate = obstacle is Obstacle.RATE
    kind, amount = ("rate", limit.rate) if is_rate else ("concurrency", limit.concurrency)
    text = f"{subject} is at its {kind} limit of {amount}."
    if limit.name:
        scope = with_key if limit.per_key else ""
        text = f"It waits for the limit {limit.name!r}, which is at its {kind} of {amount}{scope}."
    rivals = [] if is_rate else gate.running[limit][limit.key_for(run.key)]
    return Reason(text, rivals[:_RUNS_NAMED])
