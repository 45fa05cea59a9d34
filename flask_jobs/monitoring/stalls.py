"""Finds what is due and has not moved for `JOBS_MAX_WAIT`, although workers are live."""

from collections.abc import Iterator

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import due_runs, fan_outs, joins
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Lane, RunRecord, Stage
from flask_jobs.model.schedules import Rule, ScheduleRecord
from flask_jobs.model.steps import Kind
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.monitoring.formatting import span
from flask_jobs.monitoring.problems import Fault, Problem
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.registry.gate import Obstacles
from flask_jobs.schedules.next_slot import next_slot
from flask_jobs.store import claims, lanes, pauses, runs, schedules, steps, workers

_MOST_HOLDING_UP = 100
_MOST_EXPECTED = 1000
_SPARE_KEYS = 20
"""Each running run can keep one key at its limit. So many more are checked, to find a free one."""


def problems(
    db: Transaction, client: Client, obstacles: Obstacles, ready: list[Lane]
) -> list[Problem]:
    """`ready` are the lanes that are not paused."""
    catalog, paused = client.catalog, obstacles.paused
    max_wait = client.settings.max_wait.total_seconds()
    overdue = [lane for lane in ready if db.now - free_since(lane, catalog, paused) > max_wait]
    return [
        *_stalled_queues(db, obstacles, overdue, max_wait),
        *(_overlooked(db, catalog, paused, max_wait) if obstacles.fleet.available else ()),
        *_stalled_schedules(db, obstacles, max_wait),
        *_overdue_schedules(db, catalog, paused, max_wait),
    ]


def free_since(lane: Lane, catalog: Catalog, paused: Pauses) -> float:
    """Since when its first run has been due, and held by no pause."""
    return max(lane.run_at, paused.resumed_at(lane.queue, catalog.names_of(lane.job)))


def _stalled_queues(
    db: Transaction, obstacles: Obstacles, overdue: list[Lane], max_wait: float
) -> Iterator[Problem]:
    fleet, running, found = obstacles.fleet, runs.running(db) if overdue else [], set()
    for lane in sorted(overdue, key=lambda lane: lane.run_at):
        if lane.queue in found or not (eligible := fleet.eligible(lane)):
            continue  # Without a worker, it is a problem of another kind.
        # Where JOBS_QUEUE_THREADS is used up, the workers' other threads are no help.
        if holders := fleet.filling_queue(lane, running):
            last_moved = claims.last_moved(db, [run.id for run in holders])
        else:
            last_moved = _last_moved(db, [*eligible, *_tasks_of(eligible, fleet)], lane.queue)
        still = db.now - max(lane.run_at, last_moved)
        if still > max_wait and any(
            db.now - run.run_at > max_wait and not obstacles.of(run)
            for run in _first_runs(db, lane, len(running) + _SPARE_KEYS)
        ):
            found.add(lane.queue)
            yield Problem(
                Fault.STALLED,
                f"Runs are waiting in the queue {lane.queue!r}, and for {span(still)} no run on "
                "the threads that could take them has started, ended or reported.",
                "Cancel what hangs and give its job a timeout, or add threads. A long job can "
                "report with current_run.progress.",
            )


def _first_runs(db: Transaction, lane: Lane, most_keys: int) -> Iterator[RunRecord]:
    """The lane's first run, then each key's first, which may be free while that one is held."""
    of_keys = lanes.keys(db, lane.lane, "", most_keys).values() if lane.first_key else ()
    return filter(None, (runs.get(db, run_id) for run_id in (lane.first_id, *of_keys)))


def _tasks_of(eligible: list[WorkerRecord], fleet: Fleet) -> Iterator[WorkerRecord]:
    """The tasks in the pools of those that are Celery's. A pool's queues share its places."""
    queues = {w: set(its.queues or ()) for w, its in fleet.available.items() if w.kind == "celery"}
    pools = [worker for worker in eligible if worker in queues]
    for task in queues:
        if any(task.host == pool.host and queues[task] <= queues[pool] for pool in pools):
            yield task


def _last_moved(db: Transaction, eligible: list[WorkerRecord], queue: str) -> float:
    """When a run last started, ended or reported on one of these workers.

    Idle time counts only up to each worker's last heartbeat.
    """
    still = min(worker.seen_at - (worker.moved_at or worker.seen_at) for worker in eligible)
    left = (workers.last_left(db, queue, host) for host in {worker.host for worker in eligible})
    return max(db.now - still, *left)


def _overlooked(
    db: Transaction, catalog: Catalog, paused: Pauses, max_wait: float
) -> Iterator[Problem]:
    """A tick that is held up by a job leaves what comes due to the next, which may never begin."""
    for lane in catalog.unpaused(due_runs.unpromoted(db, db.now - max_wait), paused)[:1]:
        yield Problem(
            Fault.STALLED,
            f"Run {lane.first_id} has been due for {span(db.now - lane.run_at)}, and no worker "
            "has looked for it.",
            "A tick takes only what was due when it began. Cancel what holds it up, or let the "
            "next tick start beside it.",
        )
    if fan_outs.any_left_since(db, db.now - max_wait):
        yield Problem(
            Fault.STALLED,
            f"A change to a run has not been passed on to its followers or children for "
            f"{span(max_wait)}.",
            "The workers' logs say what holds them up.",
        )


def _stalled_schedules(db: Transaction, obstacles: Obstacles, max_wait: float) -> Iterator[Problem]:
    """A slot is due, and the schedule's last run neither ends nor moves."""
    for run in runs.holding_up_slots(db, db.now - max_wait, _MOST_HOLDING_UP):
        schedule = schedules.get(db, run.schedule or "")
        if obstacles.pause_of(run) or not (schedule and schedule.next_at):
            continue
        due = runs.oldest_slot_waiting(db, schedule.name) if run.backfill else run.next_slot
        still = db.now - max(due or db.now, _run_moved_at(db, run))
        if still <= max_wait:
            continue
        how, advice = (
            "without reporting",
            (
                "Cancel it, and give the job a timeout. A long job can report with "
                "current_run.progress."
            ),
        )
        if run.is_waiting:
            how, advice = (
                "while it waits",
                (
                    "Notify or cancel it, and give the wait a timeout. With overlap='allow', "
                    "later slots do not wait for it."
                ),
            )
        text = f"Run {run.id} has held up the schedule {run.schedule!r} for {span(still)} {how}."
        yield Problem(Fault.STALLED, text, advice, job=run.job, schedule=run.schedule)


def _run_moved_at(db: Transaction, run: RunRecord) -> float:
    """When it last started or reported, or a run did that it waits for.

    One that only waits for a thread, or for a time that it has chosen, counts as moving.
    """
    needed = joins.needed_by(db, [run.id], stages=[Stage.READY, Stage.LATER, Stage.RUNNING])
    for other in runs.select(db, "id = ANY(:ids)", ids=needed):
        step = steps.get(db, other.id, other.at_step) if other.at_step else None
        awaits_answer = step and step.kind == Kind.WAIT_FOR
        if other.stage == Stage.READY or (other.stage == Stage.LATER and not awaits_answer):
            return db.now
    return claims.last_moved(db, needed)


def _overdue_schedules(
    db: Transaction, catalog: Catalog, paused: Pauses, max_wait: float
) -> Iterator[Problem]:
    expecting = schedules.expected(db, _MOST_EXPECTED)
    successes = schedules.last_successes(db, _MOST_EXPECTED, [s.name for s in expecting])
    for schedule in expecting:
        rule = schedule.rule()
        if not (rule.expect_within and rule.enabled) or schedule.retired:
            continue
        job = catalog.jobs.get(rule.job)
        queue = rule.queue or (job.options.queue if job else "")
        names = catalog.names_of(rule.job)
        if paused.holding(queue, names) or not rule.is_open_at(db.now):
            continue
        if rule.key and pauses.of_job(db, names, [rule.key]):
            continue
        # Until its first success, it has that long from when it was set up.
        since = successes.get(schedule.name) or max(schedule.anchor, rule.window[0])
        age, expected = db.now - since, rule.expect_within.total_seconds()
        if (
            age > expected
            and db.now - paused.resumed_at(queue, names) > min(expected, max_wait)
            and _has_had_its_chance(schedule, rule, catalog, since, db.now)
        ):
            yield Problem(
                Fault.OVERDUE,
                f"The schedule {schedule.name!r} has not succeeded for {span(age)}, and is "
                f"expected to within {span(expected)}.",
                "Look at its latest runs.",
                job=schedule.job,
                schedule=schedule.name,
            )


def _has_had_its_chance(
    schedule: ScheduleRecord, rule: Rule, catalog: Catalog, since: float, now: float
) -> bool:
    """Whether a slot has passed since then, with the time that `expect_within` leaves its run.

    That is what it has beyond the gap to the next slot: 2 hours, for 26 on a daily schedule.
    """
    if not (rule.expect_within and catalog.trigger(schedule, rule)):
        return True  # It has no slots, or none that this process can work out.
    if (slot := next_slot(schedule, rule, catalog, since)) is None:
        return False
    gap = (next_slot(schedule, rule, catalog, slot) or slot) - slot
    return now > slot + max(0, rule.expect_within.total_seconds() - gap)
