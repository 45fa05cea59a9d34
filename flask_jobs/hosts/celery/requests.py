"""How our tasks look and behave in Celery's main process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.worker.request import Request  # type: ignore[import-untyped]

from flask_jobs.client.client import Client
from flask_jobs.hosts.celery.workers import label_of
from flask_jobs.model.errors import JobsError
from flask_jobs.store import runs


def request_class(client: Callable[[], Client]) -> type:
    class JobsRequest(Request):  # type: ignore[misc]
        _pool_result: Any = None

        def info(self, safe: bool = False) -> dict[str, Any]:
            """What `celery inspect active` shows: the job, and the id of its run."""
            info: dict[str, Any] = super().info(safe)
            with suppress(JobsError):
                for run in client().database.read(runs.running) if self.time_start else ():
                    if (run.worker or "").endswith(label_of(self.id)):
                        info |= {"args": [run.job], "kwargs": {"run": run.id}}
            return info

        @property
        def _apply_result(self) -> Any:
            return self._pool_result

        @_apply_result.setter
        def _apply_result(self, reference: Any) -> None:
            """Take the prefork pool's time limits off the task, since a job has its own `timeout`.

            That pool reads 0 as its default, and keeps the timer of a long limit until that is up.
            """
            self._pool_result = reference
            if reference and hasattr(result := reference(), "_soft_timeout"):
                result._soft_timeout = result._timeout = 0

    return JobsRequest
