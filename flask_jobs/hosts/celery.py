"""Celery's workers as a host.

The main process of each Celery worker has a worker that claims nothing: it fires slots, promotes
and rescues runs, and asks for a message whenever runs are ready. The task that a message starts
is a worker with one thread, which claims for a moment and then gives its place in the pool back.
"""

import mmap
import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from celery import Celery, bootsteps  # type: ignore[import-untyped]
from celery import signals as celery_signals
from celery.utils.text import str_to_list  # type: ignore[import-untyped]

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.client.registry import Registry
from flask_jobs.engine.worker import Worker
from flask_jobs.hosts import servers
from flask_jobs.hosts.celery_messages import Messenger, celery_name, celery_queue
from flask_jobs.model import codec
from flask_jobs.model.errors import DatabaseError, InvalidValue

_CLAIM_FOR = 1.0
"""Seconds for which a task claims, before Celery's other tasks get their turn."""

_NO_TIME_LIMIT = 10 * 365 * 86400
"""A job has its own `timeout`. Celery reads None as "use the app's limit"."""

_task_worker: ContextVar[Worker | None] = ContextVar("flask_jobs.celery", default=None)


def attach(registry: Registry, celery_app: Any, queues: Sequence[str]) -> None:
    """Have `celery_app` execute these queues. This opens no connection and starts no thread."""
    if not isinstance(celery_app, Celery):
        raise InvalidValue("celery_app", f"{celery_app!r} is not a Celery app.")
    if not queues:
        raise InvalidValue("queues", "name at least one, such as ['default'].")
    hosts = [known for known in registry.nudgers if isinstance(known, _Host)]
    host = next((known for known in hosts if known.celery is celery_app), None)
    if host is None:
        registry.nudgers.append(host := _Host(registry, celery_app))
    for known in hosts:  # An app factory makes a new Celery app each time, and the last one holds.
        known.queues = known.queues - set(queues)
    for queue in queues:
        host.add(queue)


class _Host:
    def __init__(self, registry: Registry, celery_app: Any) -> None:
        self.celery = celery_app
        self.queues: set[str] = set()
        self._registry = registry
        self._messengers: dict[int, Messenger] = {}  # By process, so that a fork makes its own.
        self._started: dict[int, Client] = {}
        self._consumed: list[str] = []
        self._is_connected = False
        # Celery does not tell its pool processes of a warm shutdown, but forks share this byte.
        self._stop_flag = mmap.mmap(-1, 1)
        self._watcher: threading.Thread | None = None
        celery_signals.celeryd_init.connect(self._choose_queues)
        celery_signals.celeryd_after_setup.connect(self._consume_queues)
        celery_signals.worker_shutting_down.connect(self._ask_to_stop)
        celery_signals.worker_process_shutdown.connect(self._end_process)
        for blueprint, step in self._steps().items():
            celery_app.steps[blueprint].add(step)

    def __call__(self, client: Client, ready: Collection[str]) -> None:
        """Ask for messages for those of these queues that are this Celery app's."""
        # A task that could claim nothing, because of a limit, would otherwise call itself for ever.
        is_idle_task = (worker := _task_worker.get()) and not worker.is_busy
        if is_idle_task or client.app.testing or client.under_test:
            return
        if queues := self.queues.intersection(ready):
            if (pid := os.getpid()) not in self._messengers:
                self._messengers.setdefault(pid, Messenger(self.celery))
            self._messengers[pid].ask(queues)

    def add(self, queue: str) -> None:
        def claim() -> None:
            self._work(queue)

        self.queues = self.queues | {queue}
        self._registry.reserved_queues.add(queue)
        self.celery.task(
            name=celery_name(queue),
            shared=False,
            ignore_result=True,
            acks_late=False,
            time_limit=_NO_TIME_LIMIT,
            soft_time_limit=_NO_TIME_LIMIT,
        )(claim)

    def _steps(self) -> dict[str, type]:
        host = self

        class JobsWatcher(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.components:Pool",)

            def start(self, celery_worker: Any) -> None:
                host._start_watching(celery_worker.concurrency)

            def close(self, celery_worker: Any) -> None:
                host._ask_to_stop()

            def stop(self, celery_worker: Any) -> None:
                host._end_process()
                if host._watcher:
                    host._watcher.join(5)

            terminate = stop

        class JobsConnection(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                host._is_connected = True

            def stop(self, consumer: Any) -> None:
                host._is_connected = False

        return {"worker": JobsWatcher, "consumer": JobsConnection}

    def _choose_queues(self, instance: Any, options: dict[str, Any], **_: Any) -> None:
        """All of ours, unless -Q or -X says otherwise, by either name."""
        only = set(str_to_list(options.get("queues")) or self.queues)
        excluded = set(str_to_list(options.get("exclude_queues")) or ())
        names = {q: {q, celery_name(q)} for q in sorted(self.queues) if instance.app is self.celery}
        self._consumed = [q for q, both in names.items() if both & only and not both & excluded]

    def _consume_queues(self, **_: Any) -> None:
        for queue in self._consumed:
            self.celery.amqp.queues.select_add(celery_queue(self.celery, queue))

    def _ask_to_stop(self, **_: Any) -> None:
        self._stop_flag[0] = 1

    def _end_process(self, **_: Any) -> None:
        if client := self._started.pop(os.getpid(), None):
            client.send(signals.scheduler_stopping)

    def _start_watching(self, concurrency: int) -> None:
        if not self._consumed:
            return
        worker = Worker(
            self._registry.client(),
            "celery",
            start_id=servers.this_process("celery").start_id,
            queues=self._consumed,
            threads=concurrency,
            may_claim=lambda: False,
            is_stopping=lambda: bool(self._stop_flag[0]),
        )
        heartbeat = worker.heartbeat

        def stays() -> bool:
            # Cut off from its broker it gets no messages, and the health check must not count it.
            queues = codec.encode(self._consumed if self._is_connected else [], "the queues")
            if heartbeat.record.queues != queues:
                heartbeat.record = heartbeat.record._replace(queues=queues)
                with suppress(DatabaseError):  # The next heartbeat carries it.
                    heartbeat.beat()
            return True

        def watch() -> None:
            worker.run(stays)
            worker.leave()

        self._watcher = threading.Thread(target=watch, name="jobs-worker", daemon=True)
        self._watcher.start()

    def _work(self, queue: str) -> None:
        if self._stop_flag[0]:
            return
        client = self._registry.client()
        if os.getpid() not in self._started:
            self._started[os.getpid()] = client
            client.send(signals.scheduler_started)
        until = time.monotonic() + _CLAIM_FOR
        worker = Worker(
            client, "celery", queues=[queue], threads=1, may_claim=lambda: time.monotonic() < until
        )
        worker.heartbeat.withhold_judgement()  # It cannot know of an outage that has just ended.

        def stays() -> bool:
            if self._stop_flag[0]:
                worker.stop(client.settings.shutdown_timeout.total_seconds())
            return False

        token = _task_worker.set(worker)
        try:
            with suppress(DatabaseError):  # The main process reports it, and asks again after it.
                worker.run(stays)
        finally:
            _task_worker.reset(token)
            until = 0
            _leave(worker)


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
