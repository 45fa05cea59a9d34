"""Our workers inside one Celery worker, and how they learn of its shutdown."""

import atexit
import mmap
import os
import tempfile
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import send_signal
from flask_jobs.hosts import servers
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.worker.options import WorkerOptions
from flask_jobs.worker.worker import Worker

# Tells the processes of Celery's pool of a warm shutdown, which Celery itself does not.

_VARIABLE = "_FLASK_JOBS_STOP_FILE"


class StopFlag:
    """Forks share a byte with the main process. A spawned process looks for a file instead."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)
        self._file = Path(name) if (name := os.environ.get(_VARIABLE)) else None
        self._is_main = False

    def share_with_spawned(self) -> None:
        """Call this in the main process, before the pool starts."""
        self._is_main = True
        with suppress(OSError):
            self._file = Path(tempfile.gettempdir(), f"flask-jobs-stop-{uuid.uuid4().hex}")
            os.environ[_VARIABLE] = str(self._file)
            atexit.register(self._file.unlink, missing_ok=True)

    def set(self) -> None:
        """Safe in a signal handler."""
        self._byte[0] = 1
        if self._file and self._is_main:
            with suppress(OSError):
                self._file.touch()

    def is_set(self) -> bool:
        return bool(self._byte[0] or (self._file and self._file.exists()))


# The workers inside one Celery worker: the one that watches, and one for each task.

_CLAIM_FOR = 1.0
"""Seconds for which a task claims, before Celery's other tasks get their turn."""
_FAILURES = (Ending.FAILED, Ending.TIMED_OUT)
_FAILURES_NAMED = 5

_task_worker: ContextVar[Worker | None] = ContextVar("flask_jobs.celery", default=None)


class JobFailed(Exception):
    """Makes a task fail in Celery's own tools."""


def label_of(task_id: str) -> str:
    """It ends the id of the task's worker, by which the main process finds the task's run."""
    return task_id[:8]


def is_idle_task() -> bool:
    """Whether the caller is the worker of a task, and holds no run."""
    worker = _task_worker.get()
    return worker is not None and not worker.is_busy


class Workers:
    """Made before Celery forks its pool."""

    def __init__(self) -> None:
        self.stop_flag = StopFlag()
        self._watcher: Worker | None = None
        self._thread: threading.Thread | None = None
        self._started: dict[int, Client] = {}
        self._starting = threading.Lock()  # Only tasks take it, so no fork inherits it held.

    def start_watching(self, client: Client, concurrency: int) -> None:
        options = WorkerOptions(
            "celery",
            queues=[],
            threads=concurrency,
            start_id=servers.this_process("celery").start_id,
            claim_for=0,
            should_stop=self.stop_flag.is_set,
        )
        self._watcher = worker = Worker(client, options)

        def watch() -> None:
            worker.run()
            worker.sign_off()

        self._thread = threading.Thread(target=watch, name="jobs-worker", daemon=True)
        self._thread.start()

    def work_queues(self, queues: Sequence[str]) -> None:
        """Say which queues Celery is taking messages for."""
        if self._watcher:
            self._watcher.change_options(queues=queues)

    def work(self, client: Client, queue: str, pool_queues: list[str], task_id: str) -> list[str]:
        """The body of a task. It returns the jobs that it executed, or raises if one failed.

        A job may wait for a run in any of `pool_queues`, and must not keep the pool from it.
        """
        if self.stop_flag.is_set():
            return []
        outcomes: list[Outcome] = []
        with self._starting:
            if os.getpid() not in self._started:
                self._started[os.getpid()] = client
                send_signal(client.app, signals.scheduler_started)
        options = WorkerOptions(
            "celery",
            queues=sorted({queue, *pool_queues}),
            own_queue=queue,
            threads=1,
            has_extra_permits=False,
            claim_for=_CLAIM_FOR,
            rescues=False,  # It cannot know of an outage that has just ended.
            should_stop=self.stop_flag.is_set,
            on_stopping=lambda: worker.stop(),
            on_outcomes=outcomes.extend,
            label=label_of(task_id),
        )
        worker: Worker = Worker(client, options)
        token = _task_worker.set(worker)
        try:
            with suppress(DatabaseError):  # The main process reports it, and asks again after it.
                worker.run(stays=lambda: False)
        finally:
            _task_worker.reset(token)
            _sign_off(worker)
        if failures := [outcome for outcome in outcomes if outcome.ending in _FAILURES]:
            raise JobFailed("; ".join(map(_describe, failures[:_FAILURES_NAMED])))
        return sorted({outcome.run.job for outcome in outcomes})

    def ask_to_stop(self, **_: object) -> None:
        """Safe in a signal handler."""
        self.stop_flag.set()

    def end_process(self, **_: object) -> None:
        if client := self._started.pop(os.getpid(), None):
            send_signal(client.app, signals.scheduler_stopping)
        if self._thread:
            self._thread.join(5)


def _describe(outcome: Outcome) -> str:
    run = outcome.run
    return f"{run.job} (run {run.id}): {outcome.ending if run.sensitive else outcome.error}"


def _sign_off(worker: Worker) -> None:
    """Sign off, but not while the health check has an abandoned thread to report."""

    def linger() -> None:
        with suppress(DatabaseError):
            worker.run(stays=lambda: worker.has_abandoned_threads)
        worker.sign_off()

    if worker.has_abandoned_threads and not worker.is_stopping:
        worker.change_options(claim_for=0)
        threading.Thread(target=linger, name="jobs-worker", daemon=True).start()
    else:
        worker.sign_off()
