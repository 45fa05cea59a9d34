"""Finds work that is not getting done, although workers are live."""

from collections.abc import Iterator

from flask_jobs.client.client import Client
from flask_jobs.lifecycle import due_runs
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Lane, RunRecord
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.monitoring.formatting import span
from flask_jobs.monitoring.problems import Fault, Problem
from flask_jobs.monitoring.why_waiting import held_back
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.store import claims, lanes, runs, schedules, workers
from flask_jobs.store.transaction import Transaction

_MOST_EXPECTED = 1000
_SPARE_KEYS = 20
"""Each running run can keep one key at its limit. So many more are checked, to find a free one."""


def problems(
    db: Transaction, client: Client, fleet: Fleet, ready: list[Lane], paused: Pauses
) -> list[Problem]:
    """`ready` are the lanes that are not paused."""
    running, reported = runs.running(db), claims.last_reports(db)
    moved_at = {run.id: max(run.started_at or 0, reported.get(run.id) or 0) for run in running}
    max_wait = client.settings.max_wait.total_seconds()
    overdue = [
        lane for lane in ready if db.now - free_since(lane, client.catalog, paused) > max_wait
    ]
    return [
        *_stalled_queues(db, fleet, overdue, running, moved_at, max_wait),
        *(_overlooked_runs(db, client.catalog, paused, max_wait) if fleet.available else ()),
        *_stalled_schedules(db, fleet, running, moved_at, max_wait),
        *_overdue_schedules(db, client.catalog, paused, max_wait),
    ]


def free_since(lane: Lane, catalog: Catalog, paused: Pauses) -> float:
    """Since when its first run has been due, and held by no pause."""
    return max(lane.run_at, paused.resumed_at(lane.queue, catalog.names_of(lane.job)))


def _stalled_queues(
    db: Transaction,
    fleet: Fleet,
    overdue: list[Lane],
    running: list[RunRecord],
    moved_at: dict[str, float],
    max_wait: float,
) -> Iterator[Problem]:
    found = set()
    for lane in sorted(overdue, key=lambda lane: lane.run_at):
        if lane.queue in found or not (eligible := fleet.eligible(lane)):
            continue  # Without a worker, it is a problem of another kind.
        # Where JOBS_QUEUE_THREADS is used up, the workers' other threads are no help.
        if holders := fleet.filling_queue(lane, running):
            last_moved = max(moved_at[run.id] for run in holders)
        else:
            last_moved = _last_moved(db, [*eligible, *_tasks_of(eligible, fleet)], lane.queue)
        still = db.now - max(lane.run_at, last_moved)
        job = fleet.available[eligible[0]].jobs[lane.job]
        if still > max_wait and any(
            db.now - run.run_at > max_wait and not held_back(db, run, job, running)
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

    Idle time counts only up to each worker's last heartbeat. A worker of format 1 does not store
    `moved_at`, so it never counts as idle.
    """
    still = min(worker.seen_at - (worker.moved_at or worker.seen_at) for worker in eligible)
    left = (workers.last_left(db, queue, host) for host in {worker.host for worker in eligible})
    return max(db.now - still, *left)


def _overlooked_runs(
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


def _stalled_schedules(
    db: Transaction,
    fleet: Fleet,
    running: list[RunRecord],
    moved_at: dict[str, float],
    max_wait: float,
) -> Iterator[Problem]:
    # A worker of format 1 does not store when a run reports, so its runs would all look stalled.
    noting_reports = {worker.id for worker in fleet.workers if worker.moved_at}
    for run in running:
        if not (run.serial and run.schedule and run.next_slot and run.worker in noting_reports):
            continue
        still = db.now - max(run.next_slot, moved_at[run.id])
        if still > max_wait and (schedule := schedules.get(db, run.schedule)) and schedule.next_at:
            yield Problem(
                Fault.STALLED,
                f"Run {run.id} has held up the schedule {run.schedule!r} for {span(still)} "
                "without reporting.",
                "Cancel it, and give the job a timeout. A long job can report with "
                "current_run.progress.",
                job=run.job,
                schedule=run.schedule,
            )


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
        # Until its first success, it has that long from when it was set up.
        age = db.now - (successes.get(schedule.name) or max(schedule.anchor, rule.window[0]))
        expected = rule.expect_within.total_seconds()
        if age > expected and db.now - paused.resumed_at(queue, names) > min(expected, max_wait):
            yield Problem(
                Fault.OVERDUE,
                f"The schedule {schedule.name!r} has not succeeded for {span(age)}, and is "
                f"expected to within {span(expected)}.",
                "Look at its latest runs.",
                job=schedule.job,
                schedule=schedule.name,
            )
