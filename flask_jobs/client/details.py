"""The small values that a `Run` hands out."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from flask_jobs.database.database import Database
from flask_jobs.model.runs import Ending, MessageRecord, to_datetime
from flask_jobs.model.steps import StepRecord
from flask_jobs.model.values import codec
from flask_jobs.store import steps

LOG = "log"


class Progress(NamedTuple):
    """How far a job says it has come."""

    done: float
    total: float | None

    @property
    def percent(self) -> float | None:
        """From 0 to 100, or None if the total is not known."""
        if self.total is None:
            return None
        return min(100.0, 100 * self.done / self.total) if self.total else 100.0


@dataclass(frozen=True, slots=True)
class Message:
    """A log line, whose `kind` is "log", or a typed message with its `data`."""

    id: int
    """Counts from 1 within the run. Pass the last one seen as `after`."""
    at: datetime
    kind: str
    level: str
    text: str
    data: dict[str, Any]
    attempt: int | None = None
    step: str | None = None
    """The name of the step that it was made in."""


def message_from(record: MessageRecord) -> Message:
    data = codec.decode(record.data) or {}
    at = to_datetime(record.at)
    facts = record.kind, record.level, record.text, data, record.attempt, record.step
    return Message(record.number, at, *facts)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a run."""

    number: int
    """An interrupted try does not count, so the next one has the same number."""
    worker: str | None
    started_at: datetime
    finished_at: datetime | None
    ending: Ending | None
    """None while it is running."""
    error: str | None = None
    traceback: str | None = None

    @property
    def duration(self) -> timedelta | None:
        return self.finished_at - self.started_at if self.finished_at else None


class Step:
    """A step, wait or gather of a run, as it was when read."""

    def __init__(self, database: Database, record: StepRecord) -> None:
        self._database = database
        self.record = record
        self.number = record.number
        self.name = record.name
        self.kind = record.kind
        self.state = record.state
        self.started_at = to_datetime(record.started_at)
        self.finished_at = to_datetime(record.finished_at)
        self.until = to_datetime(record.until)
        self.error = record.error
        self.traceback = record.traceback

    def __repr__(self) -> str:
        return f"<Step {self.name}: {self.state}>"

    @property
    def result(self) -> Any:
        """As plain data. A long one is read only now."""
        step = self.record
        if step.result == steps.NOT_LOADED:
            step = self._database.read(steps.get, step.run, step.number) or step
        return codec.decode(step.result or None)
