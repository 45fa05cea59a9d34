"""The live workers, and what each of them could take."""

from collections.abc import Collection

from flask_jobs.model.fleet import Activity, WorkerRecord
from flask_jobs.model.jobs import JobInfo
from flask_jobs.store import workers
from flask_jobs.store.transaction import Transaction


class Fleet:
    def __init__(self, db: Transaction, reserved_queues: Collection[str] = ()) -> None:
        self._reserved = reserved_queues
        self.workers = workers.live(db)
        releases = workers.releases(db, [worker.release for worker in self.workers])
        self._jobs = {release.id: release.job_infos() for release in releases.values()}
        self.has_jobs = any(self._jobs.values())
        self.available = [w for w in self.workers if w.activity != Activity.STOPPING]

    def job_at(self, worker: WorkerRecord, job: str) -> JobInfo | None:
        return self._jobs.get(worker.release, {}).get(job)

    def able(self, job: str, queue: str, shape: str) -> list[WorkerRecord]:
        return [
            worker
            for worker in self.available
            if (info := self.job_at(worker, job))
            and info.parameters.accepts(shape)
            and worker.works(queue, self._reserved)
        ]

    def why_none_is_able(self, job: str, queue: str, shape: str) -> str | None:
        """In words, or None if some worker could take such a run."""
        if self.able(job, queue, shape):
            return None
        if not self.available:
            return "No worker is live."
        infos = [info for worker in self.available if (info := self.job_at(worker, job))]
        if not infos and job.startswith("@"):
            return f"No live worker has a consumer for the queue {queue!r}."
        if not infos:
            return f"No live worker has code for the job {job!r}."
        if not any(info.parameters.accepts(shape) for info in infos):
            return f"No live worker has a version of {job!r} that takes these arguments."
        return f"No live worker that has {job!r} works the queue {queue!r}."
