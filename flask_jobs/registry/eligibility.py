"""Which workers may take a run and, if none may, why."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Lane, Obstacle, RunRecord
from flask_jobs.model.values import codec
from flask_jobs.model.values.parameters import split_shape
from flask_jobs.model.workers import Activity, WorkerRecord
from flask_jobs.store import workers


@dataclass(frozen=True, slots=True)
class Eligibility:
    """What one worker may take."""

    jobs: Mapping[str, JobInfo]
    queues: Collection[str] | None
    """None for every queue that is not reserved."""
    reserved_queues: Collection[str] = ()
    host: str | None = None
    """None stands for every host, in tests."""
    queue_threads: Mapping[str, int] = field(default_factory=dict)
    declared: frozenset[str] | None = None
    """The `Catalog.declared_arguments` of its release. None stands for all, in tests."""

    def obstacle(self, run: RunRecord | Lane) -> Obstacle | None:
        if (job := self.jobs.get(run.job)) is None:
            return Obstacle.NO_JOB
        call, hosts, declared = split_shape(run.shape)
        if not job.parameters.accepts(call):
            return Obstacle.OTHER_PARAMETERS
        if self.declared is not None and not declared <= self.declared:
            return Obstacle.NOT_DECLARED
        if self.host is not None and self.host not in (hosts or job.options.host or [self.host]):
            return Obstacle.OTHER_HOST
        if self.queue_threads.get(run.queue) == 0:
            return Obstacle.OTHER_QUEUE
        if self.queues is None:
            return Obstacle.OTHER_QUEUE if run.queue in self.reserved_queues else None
        return None if run.queue in self.queues else Obstacle.OTHER_QUEUE


class Fleet:
    """The live workers, as they describe themselves in the database."""

    def __init__(self, db: Transaction) -> None:
        self.workers = workers.live(db)
        releases = workers.releases(db, [worker.release for worker in self.workers])
        jobs = {release.id: release.job_infos() for release in releases.values()}
        declared = {r.id: frozenset(codec.decode(r.schedules)) for r in releases.values()}
        self.has_jobs = any(jobs.values())
        self.available = {
            worker: Eligibility(
                jobs.get(worker.release, {}),
                codec.decode(worker.queues),
                codec.decode(worker.reserved_queues),
                worker.host,
                codec.decode(worker.queue_threads),
                declared.get(worker.release),
            )
            for worker in self.workers
            # The worker of `flask jobs run` takes only that run and what it waits for.
            if worker.activity != Activity.STOPPING and worker.kind != "command"
        }

    def eligible(self, run: RunRecord | Lane) -> list[WorkerRecord]:
        return [worker for worker, its in self.available.items() if not its.obstacle(run)]

    def filling_queue(self, run: RunRecord | Lane, running: list[RunRecord]) -> list[RunRecord]:
        """If each eligible worker is at its `JOBS_QUEUE_THREADS` for this queue, the runs there."""
        found = []
        for worker in self.eligible(run):
            its = [r for r in running if (r.worker, r.queue) == (worker.id, run.queue)]
            if len(its) < self.available[worker].queue_threads.get(run.queue, math.inf):
                return []
            found += its
        return found

    def job(self, name: str) -> JobInfo:
        """As a live worker has it, with a `host` if any of them has."""
        known = [its.jobs[name] for its in self.available.values() if name in its.jobs]
        return max(known, key=lambda job: bool(job.options.host))

    def obstacle(self, run: RunRecord | Lane) -> Obstacle | None:
        """That of the worker that comes nearest to taking the run."""
        found = [eligibility.obstacle(run) for eligibility in self.available.values()]
        return None if None in found else max(filter(None, found), default=Obstacle.NO_WORKER)

    def why_none_is_eligible(self, run: RunRecord | Lane) -> str | None:
        """In words, or None if some worker may take the run."""
        match self.obstacle(run):
            case Obstacle.NO_WORKER:
                return "No worker is live."
            case Obstacle.NO_JOB if run.job.startswith("@"):
                return f"No live worker has a consumer for the queue {run.queue!r}."
            case Obstacle.NO_JOB:
                return f"No live worker has code for the job {run.job!r}."
            case Obstacle.OTHER_PARAMETERS:
                return f"No live worker has a version of {run.job!r} that takes these arguments."
            case Obstacle.NOT_DECLARED:
                return f"No live worker that has {run.job!r} declares its schedule's arguments."
            case Obstacle.OTHER_HOST:
                hosts = split_shape(run.shape).hosts or self.job(run.job).options.host or ()
                return f"No live worker that has {run.job!r} is on the host {' or '.join(hosts)}."
            case Obstacle.OTHER_QUEUE:
                return f"No live worker that has {run.job!r} works the queue {run.queue!r}."
        return None
