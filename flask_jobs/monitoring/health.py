"""How the whole system stands, and what is wrong with it. Every query here is bounded."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from flask_jobs.client.client import Client
from flask_jobs.client.queues import Queue, measure
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import due_runs, fan_outs, holds
from flask_jobs.masking import mask
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.limits import LATE_AFTER
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Lane, Obstacle, Stage
from flask_jobs.model.schedules import ScheduleRecord
from flask_jobs.model.settings import Mode
from flask_jobs.model.workers import WorkerRecord, heartbeat_interval
from flask_jobs.monitoring import stalls
from flask_jobs.monitoring.formatting import capped, plural, span
from flask_jobs.monitoring.problems import Fault, Health, Problem
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.registry.gate import Obstacles
from flask_jobs.schedules.sync import ensure_synced
from flask_jobs.store import claims, key_values, lanes, runs, schedules, workers
from flask_jobs.timing import format_duration

_LATE_SHOWN = 5
_TICKS_EVERY = 60
"""Seconds, as the manual advises."""


@dataclass(frozen=True, slots=True)
class Status:
    now: float
    mode: Mode
    """An operator's choice, or else this process's `JOBS_MODE`."""
    workers: list[WorkerRecord]
    counts: dict[Stage, int]
    """A count that equals the cap means at least so many."""
    queues: list[Queue]
    """Those that have ready runs, or are paused."""
    pauses: Pauses
    problems: list[Problem]

    @property
    def is_healthy(self) -> bool:
        return not any(problem.is_outage for problem in self.problems)


def read_status(client: Client, cap: int = 1000) -> Status:
    """Counts stop at `cap`. Raises `DatabaseError` if the database is what is wrong."""
    ensure_synced(client)
    return client.database.read(_status, client, cap)


def read_health(client: Client) -> Health:
    try:
        status = read_status(client)
    except DatabaseError:  # Its message says where the database is.
        text = "The jobs database cannot be used just now."
        return Health(False, [Problem(Fault.DATABASE, text, "`flask jobs doctor` says why.")])
    return Health(status.is_healthy, [replace(p, text=mask(p.text)) for p in status.problems])


def note_problems(db: Transaction, problems: list[Problem]) -> bool:
    """Whether a problem has come or gone since the last call, in any process."""
    names = sorted({(p.fault, p.job or "", p.schedule or "") for p in problems})
    db.lock("problems")
    if is_changed := json.dumps(names) != (key_values.get(db, "problems") or "[]"):
        key_values.put(db, "problems", json.dumps(names))
    return is_changed


def _status(db: Transaction, client: Client, cap: int) -> Status:
    obstacles = Obstacles(db, client.catalog)
    fleet, paused = obstacles.fleet, obstacles.paused
    is_off = client.settings.mode is Mode.OFF  # It stays off, whatever an operator switches to.
    switched = None if is_off else Mode.stored(key_values.get(db, key_values.MODE))
    mode = switched or client.settings.mode
    counts = runs.counts(db, cap)
    all_ready = lanes.lanes(db)
    ready = client.catalog.unpaused(all_ready, paused)
    late = _late_schedules(db, client.catalog)
    is_unattended = not fleet.available and (
        not _workers_come_and_go(db, mode)
        or bool(late)
        or _has_late_runs(db, client.catalog, fleet, ready, paused)
    )
    problems = [
        *([_no_worker(mode)] if is_unattended else []),
        *_worker_problems(fleet),
        *(_late(db, schedule) for schedule in late),
        *stalls.problems(db, client, obstacles, ready),
        *_failing_duties(db, fleet, ready, client.settings.lease.total_seconds()),
        *(found for listener in holds.listeners(db) for found in _held_events(db, listener, cap)),
        *(_lanes_without_code(fleet, ready) if fleet.available else ()),
        *(
            Problem(Fault.BAD_CONFIG, text, "Correct the entry.")
            for text in client.catalog.mistakes
        ),
        *(
            Problem(Fault.SKIPPED_DECORATOR, text, "Change the order of the decorators.")
            for text in client.catalog.skipped_decorators
        ),
    ]
    if not (client.catalog.jobs or fleet.has_jobs):
        advice = "Import the module that declares them when the app is made, as in create_app."
        problems.append(Problem(Fault.NO_JOBS, "No jobs are registered.", advice))
    if failed := counts[Stage.FAILED]:
        text = f"{capped(failed, cap)} {'run has' if failed == 1 else 'runs have'} failed."
        problems.append(Problem(Fault.FAILED_RUNS, text, "Fix the cause, then retry or discard."))
    return Status(
        db.now,
        mode,
        fleet.workers,
        counts,
        measure(db, all_ready, paused, cap, set()),
        paused,
        problems,
    )


def _late_schedules(db: Transaction, catalog: Catalog) -> list[ScheduleRecord]:
    """Another app's worker retires this app's schedules while its own workers are down."""
    away = schedules.without_workers(db, list(catalog.declared))
    found = [*schedules.soonest(db, _LATE_SHOWN), *away]
    return [s for s in found if s.next_at and db.now - s.next_at > LATE_AFTER][:_LATE_SHOWN]


def _workers_come_and_go(db: Transaction, mode: Mode) -> bool:
    """Between requests or ticks there is no worker. That is a problem only once work is late."""
    return mode is Mode.REQUEST or bool(key_values.get(db, key_values.TICKED))


def _has_late_runs(
    db: Transaction, catalog: Catalog, fleet: Fleet, ready: list[Lane], paused: Pauses
) -> bool:
    """Whether some run has needed a worker for `LATE_AFTER`, and none has come."""
    long_ago = db.now - LATE_AFTER
    for lane in catalog.unpaused([*ready, *due_runs.unpromoted(db, long_ago)], paused):
        if (since := stalls.free_since(lane, catalog, paused)) >= long_ago:
            continue
        # A tick may have left it, behind a backlog or a limit. Then it waits for the next minute's.
        if workers.last_left_by_tick(db, lane) < max(since, long_ago - _TICKS_EVERY):
            return True
    dead_holders = claims.holders(db) - {worker.id for worker in fleet.workers}
    return bool(dead_holders) or fan_outs.any_left_since(db, long_ago)


def _no_worker(mode: Mode) -> Problem:
    advice = (
        "In request mode jobs run only after requests. Switch to timer, or tick from cron."
        if mode is Mode.REQUEST
        else "Serve the app with JOBS_MODE='timer', or start `flask jobs worker`."
    )
    return Problem(Fault.NO_WORKER, "No worker is live.", advice)


def _worker_problems(fleet: Fleet) -> list[Problem]:
    problems = [
        Problem(
            Fault.ABANDONED_THREAD,
            f"Worker {worker.id} has abandoned {plural(worker.abandoned, 'thread')} "
            "that ran past a timeout and cannot be stopped.",
            "Restart that process, and give the job isolated=True.",
        )
        for worker in fleet.workers
        if worker.abandoned
    ]
    problems += [
        Problem(
            Fault.BLOCKED_LOOP,
            f"The async job {worker.blocked_by!r} is blocking the event loop of worker "
            f"{worker.id}, so no other async job there can go on.",
            "Have it await the slow call, or make it a plain def. The log names the line.",
            job=worker.blocked_by,
        )
        for worker in fleet.workers
        if worker.blocked_by
    ]
    return problems


def _failing_duties(
    db: Transaction, fleet: Fleet, ready: list[Lane], lease: float
) -> Iterator[Problem]:
    # A worker that cannot write, as on a full disk, cannot store that either.
    if fleet.available and all(worker.is_late(db.now) for worker in fleet.available):
        silence = db.now - max(worker.seen_at for worker in fleet.available)
        yield Problem(
            Fault.FAILING_DUTY,
            f"No worker has stored a heartbeat for {span(silence)}.",
            "They may have been killed. If not, see their logs: the database's disk may be full.",
        )
    elif late := {w for w in fleet.available if w.is_late(db.now)}:
        stranded = (lane for lane in ready if (its := fleet.eligible(lane)) and late >= {*its})
        for queue in sorted({lane.queue for lane in stranded}):
            yield Problem(
                Fault.FAILING_DUTY,
                f"Runs are waiting in the queue {queue!r}, and their workers store no heartbeat.",
                "Those may have been killed. If not, see their logs.",
            )
    releases = {worker.release for worker in fleet.workers}
    for failing in key_values.failing_duties(db):
        lasted = failing.last_at - failing.since
        if lasted >= heartbeat_interval(lease) and (failing.release in releases or not releases):
            yield Problem(
                Fault.FAILING_DUTY,
                f"{failing.duty} has kept failing for {span(lasted)}: {failing.error}",
                "Remove the cause, which a worker's log has in full. It is tried again by itself.",
            )


def _late(db: Transaction, schedule: ScheduleRecord) -> Problem:
    by = format_duration(timedelta(minutes=(db.now - (schedule.next_at or 0)) // 60))
    return Problem(
        Fault.LATE_SCHEDULE,
        f"The schedule {schedule.name!r} is {by} late.",
        f"It needs a live worker that has the job {schedule.job!r}.",
        job=schedule.job,
        schedule=schedule.name,
    )


def _held_events(db: Transaction, name: str, cap: int) -> list[Problem]:
    if not (count := holds.count_blocked_by(db, name, cap)):
        return []
    listener = schedules.get(db, name)
    events = f"{capped(count, cap)} {'event is' if count == 1 else 'events are'} kept"
    if listener and listener.retired:
        text = f"{events} for {name!r}, whose job no live worker has."
        advice = "Start a worker that has it. If the job was removed, delete the schedule."
    else:
        text, advice = f"{events} for {name!r}, which is paused.", "Resume it to run them."
    return [Problem(Fault.HELD_EVENTS, text, advice, schedule=name)]


def _lanes_without_code(fleet: Fleet, ready: list[Lane]) -> list[Problem]:
    def advice(lane: Lane) -> str:
        if fleet.obstacle(lane) is Obstacle.NO_JOB:
            return (
                "Start a worker that can take them, add the old name to aliases=, or cancel them."
            )
        return "Start a worker that can take them or cancel them."

    found = [
        Problem(Fault.NO_CODE, f"Runs are waiting. {reason}", advice(lane), job=lane.job)
        for lane in ready
        if (reason := fleet.why_none_is_eligible(lane))
    ]
    return list(dict.fromkeys(found))  # Several lanes of one job may have the same problem.
