"""The workers inside one Celery worker: the one that watches, and one for each task."""

import math
import mmap
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.engine.worker import Worker
from flask_jobs.hosts import servers
from flask_jobs.model import codec
from flask_jobs.model.errors import DatabaseError

_CLAIM_FOR = 1.0
"""Seconds for which a task claims, before Celery's other tasks get their turn."""

_task_worker: ContextVar[Worker | None] = ContextVar("flask_jobs.celery", default=None)


def is_idle_task() -> bool:
    """Whether the caller is the worker of a task, and holds no run."""
    worker = _task_worker.get()
    return worker is not None and not worker.is_busy


class Workers:
    """Made before Celery forks its pool."""

    def __init__(self) -> None:
        self.is_connected = False
        """Whether Celery is taking messages from its broker."""
        # Celery does not tell its pool processes of a warm shutdown, but forks share this byte.
        self._stop_flag = mmap.mmap(-1, 1)
        self._watcher: threading.Thread | None = None
        self._started: dict[int, Client] = {}
        self._starting = threading.Lock()  # Only tasks take it, so no fork inherits it held.

    def start_watching(self, client: Client, queues: Sequence[str], concurrency: int) -> None:
        worker = Worker(
            client,
            "celery",
            start_id=servers.this_process("celery").start_id,
            queues=queues,
            threads=concurrency,
            may_claim=lambda: False,
            is_stopping=self._is_stopping,
        )
        heartbeat = worker.heartbeat

        def stays() -> bool:
            # Cut off from its broker it gets no messages, and the health check must not count it.
            worked = codec.encode(list(queues) if self.is_connected else [], "the queues")
            if heartbeat.record.queues != worked:
                heartbeat.record = heartbeat.record._replace(queues=worked)
                with suppress(DatabaseError):  # The next heartbeat carries it.
                    heartbeat.beat()
            return True

        def watch() -> None:
            worker.run(stays)
            worker.leave()

        self._watcher = threading.Thread(target=watch, name="jobs-worker", daemon=True)
        self._watcher.start()

    def work(self, client: Client, queue: str) -> None:
        """The body of a task."""
        if self._is_stopping():
            return
        with self._starting:
            if os.getpid() not in self._started:
                self._started[os.getpid()] = client
                client.send(signals.scheduler_started)
        until = math.inf

        def may_claim() -> bool:
            nonlocal until  # Counted from its first chance, however slow the database is to reach.
            now = time.monotonic()
            until = min(until, now + _CLAIM_FOR)
            return now < until

        worker = Worker(client, "celery", queues=[queue], threads=1, may_claim=may_claim)
        worker.heartbeat.withhold_judgement()  # It cannot know of an outage that has just ended.

        def stays() -> bool:
            if self._is_stopping():
                worker.stop(client.settings.shutdown_timeout.total_seconds())
            return False

        token = _task_worker.set(worker)
        try:
            with suppress(DatabaseError):  # The main process reports it, and asks again after it.
                worker.run(stays)
        finally:
            _task_worker.reset(token)
            until = -math.inf
            _leave(worker)

    def ask_to_stop(self, **_: object) -> None:
        """Safe in a signal handler."""
        self._stop_flag[0] = 1

    def end_process(self, **_: object) -> None:
        if client := self._started.pop(os.getpid(), None):
            client.send(signals.scheduler_stopping)
        if self._watcher:
            self._watcher.join(5)

    def _is_stopping(self) -> bool:
        return bool(self._stop_flag[0])


def _leave(worker: Worker) -> None:
    """Sign off, but not while the health check has an abandoned thread to report."""

    def linger() -> None:
        with suppress(DatabaseError):
            worker.run(lambda: bool(worker.heartbeat.count_abandoned()))
        worker.leave()

    if worker.heartbeat.count_abandoned() and not worker.is_stopping:
        threading.Thread(target=linger, name="jobs-worker", daemon=True).start()
    else:
        worker.leave()
