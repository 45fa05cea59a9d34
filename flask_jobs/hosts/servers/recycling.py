"""gunicorn's `max_requests`, put off until the worker's jobs have ended.

The master replaces a worker only once it has exited, so a drain after the last request would keep
visitors waiting. Here the drain comes first, while the worker still serves.
"""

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
        self._once = threading.Lock()

    def wait_for(self, drain: Callable[[], None]) -> None:
        """Have `drain` called, and return, before the worker is recycled."""
        self._drains.append(drain)
        if self._worker.max_requests < sys.maxsize:  # That is gunicorn's value for no limit.
            self._take_over()

    def _take_over(self) -> None:
        worker = self._worker
        limit, worker.max_requests = worker.max_requests, sys.maxsize
        handle_request = worker.handle_request

        def handle_and_count(*args: Any, **kwargs: Any) -> Any:
            try:
                return handle_request(*args, **kwargs)
            finally:
                if worker.nr >= limit and self._once.acquire(blocking=False):
                    threading.Thread(target=self._recycle, name="jobs-recycle", daemon=True).start()

        worker.handle_request = handle_and_count

    def _recycle(self) -> None:
        self._worker.log.info("Autorestarting worker after its running jobs.")
        try:
            for drain in self._drains:
                drain()
        finally:
            if self._worker.alive:
                os.kill(os.getpid(), signal.SIGTERM)
