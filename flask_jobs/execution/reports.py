"""Holds what a running job reports until its worker stores it."""

import threading
from collections import deque

from flask_jobs.model import limits
from flask_jobs.model.runs import MessageRecord, Report, RunRecord
from flask_jobs.model.steps import StepRecord, StepState
from flask_jobs.model.values import codec

REPORT_EVERY = 0.1
"""Seconds between writes of a running job's progress and messages."""

Progress = tuple[float, float | None]


class Reports:
    """Reporting only touches memory, so it is quick, and never part of the job's transaction."""

    def __init__(self, run: RunRecord) -> None:
        self._lock = threading.RLock()  # A finalizer may log in the middle of `add`.
        self._id = run.id
        self._attempt = run.attempt
        self._count = run.message_count
        self._messages: deque[MessageRecord] = deque(maxlen=limits.MESSAGES_PER_RUN)
        self._withheld: deque[MessageRecord] | None = None
        self.progress: Progress | None = None
        self._withheld_progress: Progress | None = None
        self.begun: dict[int, tuple[StepRecord, float]] = {}
        """By number, the steps that have begun and are not stored yet, each with its start."""

    def add(
        self,
        at: float,
        kind: str,
        level: str,
        text: str,
        data: str | None = None,
        step: str | None = None,
    ) -> None:
        facts = kind, level, text, data, self._attempt, step
        message = MessageRecord(self._id, 0, at, *facts)
        with self._lock:
            if self._withheld is None or step:  # A step that runs is no replay.
                self._keep(message)
            else:
                self._withheld.append(message)

    def set_progress(self, progress: Progress, *, is_in_a_step: bool) -> None:
        if self._withheld is None or is_in_a_step:
            self.progress, self._withheld_progress = progress, None
        else:
            self._withheld_progress = progress

    def withhold(self) -> None:
        """During a replay it is not known yet whether an earlier attempt has stored the same."""
        self._withheld = deque(maxlen=limits.MESSAGES_PER_RUN)

    def drop_withheld(self) -> None:
        with self._lock:
            self._withheld_progress = None
            if self._withheld:
                self._withheld.clear()

    def release(self) -> None:
        with self._lock:
            withheld, self._withheld = self._withheld, None
            self.progress, self._withheld_progress = self._withheld_progress or self.progress, None
            for message in withheld or ():
                self._keep(message)

    def pending(self, run: RunRecord) -> Report | None:
        """What `run`, the record as last stored, does not have yet."""
        progress = codec.encode(list(self.progress), "progress") if self.progress else run.progress
        with self._lock:
            while self._messages and self._messages[0].number <= run.message_count:
                self._messages.popleft()
            messages, count = list(self._messages), self._count
        begun = [
            step._replace(state=StepState.RUNNING.value, started_at=at)
            for step, at in self.begun.copy().values()
        ]
        if not (messages or begun) and progress == run.progress:
            return None
        updated = run._replace(progress=progress, message_count=count)
        return Report(updated, messages, progress != run.progress, begun)

    def _keep(self, message: MessageRecord) -> None:
        self._count += 1
        self._messages.append(message._replace(number=self._count))
