"""Wires a `JobScheduler` into a Celery app: its tasks, queues, boot steps and signals."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from celery import Celery, bootsteps, signals  # type: ignore[import-untyped]
from celery.utils.text import str_to_list  # type: ignore[import-untyped]
from celery.worker.request import Request  # type: ignore[import-untyped]
from flask import Flask

from flask_jobs.client.client import Client
from flask_jobs.compat.celery import WithoutTimeLimits
from flask_jobs.hosts.celery.messages import Messenger, celery_name, celery_queue
from flask_jobs.hosts.celery.workers import JobFailed, Workers, is_idle_task, label_of
from flask_jobs.model.errors import InvalidValue, JobsError
from flask_jobs.registry.registry import Registry
from flask_jobs.store import runs

_CONSUMED = "_FLASK_JOBS_CELERY_QUEUES"
"""The environment variable that tells the processes of the pool, spawned ones too, its queues."""


def attach(registry: Registry, celery_app: Any, queues: Sequence[str]) -> None:
    """Have `celery_app` execute these queues. This opens no connection and starts no thread."""
    if not isinstance(celery_app, Celery):
        raise InvalidValue("celery_app", f"{celery_app!r} is not a Celery app.")
    if not queues:
        raise InvalidValue("queues", "name at least one, such as ['default'].")
    hosts = (known for known in registry.celery_wakers if isinstance(known, _Host))
    host = next((known for known in hosts if known.celery is celery_app), None)
    if host is None:
        host = _Host(registry, celery_app)
        registry.celery_wakers.append(host)
    for queue in queues:
        host.add(queue)


class _Host:
    def __init__(self, registry: Registry, celery_app: Any) -> None:
        self.celery = celery_app
        self._registry = registry
        self._queues: set[str] = set()
        self._consumed: list[str] = []
        self._messengers: dict[int, Messenger] = {}  # By process, so that a fork makes its own.
        self._workers = Workers()
        signals.celeryd_init.connect(self._choose_queues)
        signals.celeryd_after_setup.connect(self._consume_queues)
        signals.worker_shutting_down.connect(self._workers.ask_to_stop)
        signals.worker_process_shutdown.connect(self._workers.end_process)
        self._add_steps()

    def __call__(self, app: Flask, ready: Collection[str]) -> None:
        """Wake Celery's workers for those of these queues that are this Celery app's."""
        # A task that could claim nothing, because of a limit, would otherwise call itself for ever.
        if is_idle_task() or app.testing or app.extensions["jobs"].under_test:
            return
        if (queues := self._queues.intersection(ready)) and self._may_serve(app):
            if (pid := os.getpid()) not in self._messengers:
                self._messengers.setdefault(pid, Messenger(self.celery))
            self._messengers[pid].wake(queues)

    def add(self, queue: str) -> None:
        def claim(task: Any) -> list[str]:
            consumed = json.loads(os.environ.get(_CONSUMED, "[]"))
            return self._workers.work(self._client(), queue, consumed, task.request.id or "")

        self._queues.add(queue)
        self._registry.reserved_queues.add(queue)
        self.celery.task(
            name=celery_name(queue),
            shared=False,
            ignore_result=True,
            acks_late=False,
            time_limit=0,  # None would mean the app's limit. See also `_request_class`.
            soft_time_limit=0,
            bind=True,
            throws=(JobFailed,),  # It has been logged, with its traceback.
            Request=_request_class(self._client),
        )(claim)

    def _may_serve(self, app: Flask) -> bool:
        """An app factory makes a Celery app for each Flask app, which keeps it as an extension."""
        own = app.extensions.get("celery")
        return own is self.celery or len(self._registry.apps) == 1 or own is None

    def _client(self) -> Client:
        apps = [app for app in self._registry.apps if self._may_serve(app)]
        owners = [app for app in apps if app.extensions.get("celery") is self.celery] or apps
        if len(owners) != 1:
            raise JobsError(
                "Flask-Jobs cannot tell which Flask app this Celery app works for. Make the app "
                'in the module that `celery -A` names, and set app.extensions["celery"].'
            )
        client: Client = owners[0].extensions["jobs"]
        return client

    def _choose_queues(self, instance: Any, options: dict[str, Any], **_: Any) -> None:
        """All of ours, unless -Q or -X says otherwise, by either name."""
        if instance.app is self.celery:
            self._workers.stop_flag.share_with_spawned()
            only = set(str_to_list(options.get("queues")) or self._queues)
            excluded = set(str_to_list(options.get("exclude_queues")) or ())
            self._consumed = []
            for queue in sorted(self._queues):
                names = {queue, celery_name(queue)}
                if names & only and not names & excluded:
                    self._consumed.append(queue)
            os.environ[_CONSUMED] = json.dumps(self._consumed)

    def _consume_queues(self, **_: Any) -> None:
        for queue in self._consumed:
            self.celery.amqp.queues.select_add(celery_queue(self.celery, queue))

    def _add_steps(self) -> None:
        host, workers = self, self._workers

        class JobsWatcher(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.components:Pool",)

            def start(self, celery_worker: Any) -> None:
                if host._consumed:
                    workers.start_watching(host._client(), celery_worker.concurrency)

            def close(self, celery_worker: Any) -> None:
                workers.ask_to_stop()

            def stop(self, celery_worker: Any) -> None:
                workers.end_process()

            terminate = stop

        class JobsConnection(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                workers.work_queues(host._consumed)

            def stop(self, consumer: Any) -> None:
                # Cut off from its broker, it must not count in the health check.
                workers.work_queues([])

        self.celery.steps["worker"].add(JobsWatcher)
        self.celery.steps["consumer"].add(JobsConnection)


# How our tasks look and behave in Celery's main process.


def _request_class(client: Callable[[], Client]) -> type:
    class JobsRequest(WithoutTimeLimits, Request):  # type: ignore[misc]
        """It has no time limit, since a job has its own `timeout`."""

        def info(self, safe: bool = False) -> dict[str, Any]:
            """What `celery inspect active` shows: the job, and the id of its run."""
            info: dict[str, Any] = super().info(safe)
            with suppress(JobsError):
                for run in client().database.read(runs.running) if self.time_start else ():
                    if (run.worker or "").endswith(label_of(self.id)):
                        info |= {"args": [run.job], "kwargs": {"run": run.id}}
            return info

    return JobsRequest
