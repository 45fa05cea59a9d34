"""Wakes Celery's workers when a queue has ready runs. A message says nothing else."""

import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from flask_jobs import clock, instrumentation
from flask_jobs.log import ErrorLog

_SEND_EVERY = 0.02
_LINGER = 1.0
"""Seconds without a request after which the thread ends, and its connection with it."""
_TIMEOUT = 5
_TRANSPORT_OPTIONS = {
    "max_retries": 0,
    **dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _TIMEOUT),  # Redis
    **dict.fromkeys(["read_timeout", "write_timeout"], _TIMEOUT),  # AMQP
}


def celery_name(queue: str) -> str:
    """The name of both the Celery task and the Celery queue that stand for one of our queues."""
    return f"flask_jobs.{queue}"


def celery_queue(celery_app: Any, queue: str) -> Any:
    """The app's own declaration, if it has one. `task_create_missing_queues` may be off."""
    known, name = celery_app.amqp.queues, celery_name(queue)
    return known[name] if name in known else known.new_missing(name)


class Messenger:
    """One process's sender. It has its own thread and connection, so no caller ever waits."""

    def __init__(self, celery_app: Any) -> None:
        self._celery = celery_app
        self._changed = threading.Condition()
        self._wanted: set[str] = set()
        self._is_running = False
        self._errors = ErrorLog("Sending to Celery's broker")

    def wake(self, queues: Collection[str]) -> None:
        """Have a message waiting soon for each of these queues."""
        with self._changed:
            self._wanted.update(queues)
            self._changed.notify()
            if not self._is_running:
                with suppress(RuntimeError):  # Out of threads, or exiting. A poll asks again.
                    threading.Thread(target=self._serve, name="jobs-celery", daemon=True).start()
                    self._is_running = True

    @instrumentation.suppressed()
    def _serve(self) -> None:
        while queues := self._take(is_last_try=True):
            try:
                self._send_while_wanted(queues)
            except Exception as error:  # noqa: BLE001  It is logged, and the next poll asks again.
                self._errors.report(f"{type(error).__name__}: {error}")
                clock.sleep(self._errors.backoff())

    def _take(self, *, is_last_try: bool = False) -> set[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._wanted, 0 if is_last_try else _LINGER)
            wanted, self._wanted = self._wanted, set()
            self._is_running = bool(wanted) or not is_last_try
            return wanted

    def _send_while_wanted(self, queues: set[str]) -> None:
        with self._celery.connection_for_write(transport_options=_TRANSPORT_OPTIONS) as connection:
            while queues:
                for queue in queues:
                    self._send(connection, queue)
                self._errors.clear()
                clock.sleep(_SEND_EVERY)
                queues = self._take()

    def _send(self, connection: Any, queue: str) -> None:
        # One waiting message is enough, so none pile up while the workers are busy or down.
        target = celery_queue(self._celery, queue)
        if not target(connection.default_channel).queue_declare().message_count:
            self._celery.send_task(
                celery_name(queue),
                queue=target,
                producer=self._celery.amqp.Producer(connection, auto_declare=False),
                retry=False,
                ignore_result=True,
                add_to_parent=False,
            )
