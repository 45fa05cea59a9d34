"""A worker's proof of life."""

import os
import socket
import time
from collections.abc import Callable, Sequence

from flask_jobs.client.client import Client
from flask_jobs.model import codec
from flask_jobs.model.fleet import Activity, WorkerRecord
from flask_jobs.store import workers
from flask_jobs.store.transaction import Transaction


class Heartbeat:
    def __init__(
        self, client: Client, kind: str, queues: Sequence[str] | None, threads: int
    ) -> None:
        self._client = client
        self.lease = client.settings.lease.total_seconds()
        self.interval = min(self.lease / 4, 5.0)
        host, pid = socket.gethostname(), os.getpid()
        self.record = WorkerRecord(
            id=f"{host}:{pid}:{os.urandom(3).hex()}",
            host=host,
            pid=pid,
            kind=kind,
            activity=Activity.WORKING.value,
            release="",
            queues=None if queues is None else codec.encode(list(queues), "the queues"),
            threads=threads,
            abandoned=0,
            lease=self.lease,
            started_at=0,
            seen_at=0,
        )
        self.count_abandoned: Callable[[], int] = int
        self.absences = 0
        """Goes up whenever others may have taken this worker for gone."""
        self._beat_at = float("-inf")
        self._trusted_from = float("-inf")
        self._beating_since = 0.0
        self._has_failed = False

    @property
    def is_fresh(self) -> bool:
        """Whether others surely see this worker as live, so that it may claim."""
        return time.monotonic() - self._beat_at < self.lease / 2

    @property
    def is_newcomer(self) -> bool:
        """Whether an outage may have ended just before this worker began to look."""
        return self.record.seen_at - self._beating_since < self.lease

    def may_judge_others(self, now: float) -> bool:
        """False for a lease after a gap, since what silenced this worker may have silenced all."""
        return not self._is_gap(now) and self.is_fresh and time.monotonic() >= self._trusted_from

    def withhold_judgement(self) -> None:
        """Rescue nobody for a lease."""
        self._trusted_from = time.monotonic() + self.lease

    def beat(self, activity: Activity | None = None) -> None:
        began = time.monotonic()
        before = self.record
        if activity:
            self.record = before._replace(activity=activity.value)
        try:
            now, was_known = self._client.database.write(self._write)
        except Exception:
            self._has_failed = True
            raise
        had_gap = self._is_gap(now)
        was_beating = before.seen_at and before.activity != Activity.RESTING
        if had_gap and (was_beating or self._has_failed):
            self.withhold_judgement()
        if had_gap or not was_beating:
            self._beating_since = now
        if had_gap or not was_known:
            self.absences += 1
        self.record = self.record._replace(seen_at=now, started_at=before.started_at or now)
        self._beat_at, self._has_failed = began, False

    def leave(self) -> None:
        self._beat_at = float("-inf")
        self._client.database.write(workers.remove, self.record.id)

    def _is_gap(self, now: float) -> bool:
        return abs(now - self.record.seen_at) > self.lease * 0.6

    def _write(self, db: Transaction) -> tuple[float, bool]:
        release = self._client.catalog.release.id
        record = self.record._replace(release=release, abandoned=self.count_abandoned())
        return db.now, workers.beat(db, record)
