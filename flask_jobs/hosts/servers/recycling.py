"""gunicorn's `max_requests`, put off until the worker's jobs have ended.

The master replaces a worker only once it has exited, so a drain after the last request would keep
visitors waiting. Here the drain comes first, while the worker still serves.
"""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any


class Recycling:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._drains: list[Callable[[], None]] = []
        self._requests = itertools.count(1)
        self._limit = worker.max_requests

    def wait_for(self, drain: Callable[[], None]) -> None:
        """Have `drain` called, and return, before the worker is recycled."""
        self._drains.append(drain)
        if self._worker.max_requests < sys.maxsize:  # That is gunicorn's value for no limit.
            self._take_over()

    def _take_over(self) -> None:
        worker = self._worker
        if hasattr(worker, "handle_request"):
            worker.handle_request = self._counting(worker.handle_request)
        elif hasattr(worker, "asgi"):
            worker.asgi = self._counting_asgi(worker.asgi)
        elif hasattr(getattr(worker, "config", None), "limit_max_requests"):  # uvicorn's.
            worker.wsgi = self._counting_asgi(worker.wsgi)
            worker.config.limit_max_requests = None
        else:
            return
        worker.max_requests = sys.maxsize

    def _counting(self, handle_request: Callable[..., Any]) -> Callable[..., Any]:
        def handle_and_count(*args: Any, **kwargs: Any) -> Any:
            try:
                return handle_request(*args, **kwargs)
            finally:
                self._count()

        return handle_and_count

    def _counting_asgi(self, app: Callable[..., Any]) -> Callable[..., Any]:
        async def count_and_handle(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "http":
                self._count()
            await app(scope, receive, send)

        return count_and_handle

    def _count(self) -> None:
        if next(self._requests) == self._limit:
            threading.Thread(target=self._recycle, name="jobs-recycle", daemon=True).start()

    def _recycle(self) -> None:
        self._worker.log.info("Autorestarting worker after its running jobs.")
        try:
            for drain in self._drains:
                drain()
        finally:
            if self._worker.alive:
                os.kill(os.getpid(), signal.SIGTERM)
