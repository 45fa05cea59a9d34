"""A worker's proof of life."""

import os
from collections.abc import Sequence
from typing import Any

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.database.lock_files import LockFile
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.values import codec
from flask_jobs.model.workers import Activity, WorkerRecord, heartbeat_interval
from flask_jobs.store import workers
from flask_jobs.worker.pool import Pool


class Heartbeat:
    def __init__(
        self, client: Client, kind: str, threads: int, pool: Pool | None = None, label: str = ""
    ) -> None:
        self._client = client
        self.lease = client.settings.lease.total_seconds()
        self.interval = heartbeat_interval(self.lease)
        host, pid = client.settings.host_name, os.getpid()
        self.record = WorkerRecord(
            id=f"{host}:{pid}:{os.urandom(3).hex()}{label}",
            host=host,
            pid=pid,
            kind=kind,
            activity=Activity.WORKING.value,
            release="",
            queues=None,
            threads=threads,
            abandoned=0,
            lease=self.lease,
            started_at=0,
            seen_at=0,
            queue_threads=codec.encode(client.settings.queue_threads, "JOBS_QUEUE_THREADS"),
        )
        self._pool = pool
        self._lock_file = LockFile(self.record.id)
        self.absences = 0
        """Goes up whenever others may have taken this worker for gone."""
        self._beat_at = float("-inf")
        self._generation: int | None = None
        """The database's, at the last beat. One that has been restored lists no workers."""
        self._trusted_from = float("-inf")
        self._beating_since = 0.0
        self._has_failed = False

    @property
    def is_fresh(self) -> bool:
        """Whether others surely see this worker as live, so that it may claim."""
        is_recent = clock.monotonic() - self._beat_at < self.lease / 2
        return is_recent and self._generation == self._client.database.generation

    @property
    def is_new(self) -> bool:
        """Whether an outage may have ended just before this worker began to look."""
        return self.record.seen_at - self._beating_since < self.lease

    def may_rescue_others(self, now: float) -> bool:
        """False for a lease after a gap in its beats: an outage may have stopped others' too."""
        return not self._is_gap(now) and self.is_fresh and clock.monotonic() >= self._trusted_from

    def publish(self, kind: str, activity: Activity, queues: Sequence[str] | None) -> None:
        """Beat now, unless other processes already see this worker as live and as described."""
        listed = None if queues is None else codec.encode(list(queues), "the queues")
        record = self.record
        is_changed = (kind, activity, listed) != (record.kind, record.activity, record.queues)
        blocked_by = self._pool.blocked_by if self._pool else None
        if is_changed or blocked_by != record.blocked_by or not self.is_fresh:
            self.beat(kind=kind, activity=activity.value, queues=listed, blocked_by=blocked_by)

    def beat(self, **changes: Any) -> None:
        began = clock.monotonic()
        before = self.record
        self.record = before._replace(**changes)
        self._lock_file.hold()
        try:
            (database := self._client.database).prepare_once()
            generation = database.generation
            now, was_known = database.write(self._write)
        except Exception:
            self._has_failed = True
            raise
        had_gap = self._is_gap(now)
        was_beating = before.seen_at and before.activity != Activity.RESTING
        if had_gap and (was_beating or self._has_failed):
            self._trusted_from = clock.monotonic() + self.lease
        if had_gap or not was_beating:
            self._beating_since = now
        if had_gap or not was_known:
            self.absences += 1
        self.record = self.record._replace(seen_at=now, started_at=before.started_at or now)
        self._beat_at, self._generation, self._has_failed = began, generation, False

    def sign_off(self) -> None:
        self._beat_at = float("-inf")
        try:
            self._client.database.write(workers.sign_off, self.record)
            self._lock_file.remove()
        finally:
            self._lock_file.close()

    def _is_gap(self, now: float) -> bool:
        return abs(now - self.record.seen_at) > self.lease * 0.6

    def _write(self, db: Transaction) -> tuple[float, bool]:
        record = self.record._replace(
            release=self._client.catalog.release.id,
            reserved_queues=codec.encode(sorted(self._client.registry.reserved_queues), "queues"),
        )
        if pool := self._pool:
            moved_at = db.now - (clock.monotonic() - pool.moved_at)
            record = record._replace(abandoned=pool.abandoned, moved_at=moved_at)
        return db.now, workers.beat(db, record)
