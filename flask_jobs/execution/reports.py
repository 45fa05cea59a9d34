"""Holds what a running job reports until its worker stores it."""

import threading
from collections import deque

from flask_jobs import clock
from flask_jobs.model import codec, limits
from flask_jobs.model.runs import MessageRecord, Report, RunRecord

REPORT_EVERY = 0.1
"""Seconds between writes of a running job's progress and messages."""


class Reports:
    """Reporting only touches memory, so it is quick, and never part of the job's transaction."""

    def __init__(self, run: RunRecord) -> None:
        self._lock = threading.RLock()  # A finalizer may log in the middle of `add`.
        self._id = run.id
        self._count = run.message_count
        self._clock_offset = (run.started_at or 0) - clock.monotonic()
        self._messages: deque[MessageRecord] = deque(maxlen=limits.MESSAGES_PER_RUN)
        self.progress: tuple[float, float | None] | None = None

    def add(self, kind: str, level: str, text: str, data: str | None = None) -> None:
        at = clock.monotonic() + self._clock_offset
        with self._lock:
            self._count = number = self._count + 1
            self._messages.append(MessageRecord(self._id, number, at, kind, level, text, data))

    def pending(self, run: RunRecord) -> Report | None:
        """What `run`, the record as last stored, does not have yet."""
        progress = codec.encode(list(self.progress), "progress") if self.progress else run.progress
        with self._lock:
            while self._messages and self._messages[0].number <= run.message_count:
                self._messages.popleft()
            messages, count = list(self._messages), self._count
        if not messages and progress == run.progress:
            return None
        updated = run._replace(progress=progress, message_count=count)
        return Report(updated, messages, progressed=progress != run.progress)
