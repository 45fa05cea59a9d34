"""How our tasks look and behave in Celery's main process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.worker.request import Request  # type: ignore[import-untyped]

from flask_jobs.client.client import Client
from flask_jobs.compat.celery import WithoutTimeLimits
from flask_jobs.hosts.celery.workers import label_of
from flask_jobs.model.errors import JobsError
from flask_jobs.store import runs


def request_class(client: Callable[[], Client]) -> type:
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
