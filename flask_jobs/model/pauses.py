"""What is paused, for all workers."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from flask_jobs.model.runs import to_datetime

UNTIL_RESUMED = 1e15
"""The end of a pause that has none of its own."""


class Scope(StrEnum):
    ALL = "all"
    QUEUE = "queue"
    JOB = "job"


class Pause(NamedTuple):
    """A row of the pauses table. Resuming only moves its end, so it also tells when that was."""

    scope: str
    name: str = ""
    key: str = ""
    """If it is of only one key of a job."""
    until: float = UNTIL_RESUMED
    aliases: str = ""
    """The job's former names, a line each. An older release knows it only by one of those."""

    def covers(self, queue: str, job_names: Collection[str]) -> bool:
        if self.scope == Scope.JOB:
            return any(name in job_names for name in (self.name, *self.aliases.splitlines()))
        return self.scope == Scope.ALL or self.name == queue

    def describe(self) -> str:
        return f"{self._subject}{self._end}"

    def as_sentence(self) -> str:
        verb = "are" if self.scope == Scope.ALL else "is"
        return f"{self._subject[0].upper()}{self._subject[1:]} {verb} paused{self._end}."

    @property
    def _subject(self) -> str:
        whole = "all queues" if self.scope == Scope.ALL else f"the {self.scope} {self.name!r}"
        return f"the key {self.key!r} of {whole}" if self.key else whole

    @property
    def _end(self) -> str:
        has_end = self.until < UNTIL_RESUMED
        return f" until {to_datetime(self.until):%Y-%m-%d %H:%M:%S} UTC" if has_end else ""


class Pauses:
    """Those of whole queues and jobs, at one moment. Keys may be many, so a `Gate` reads those."""

    def __init__(self, stored: Iterable[Pause] = (), now: float = 0) -> None:
        in_order = sorted(stored, key=lambda p: (list(Scope).index(Scope(p.scope)), p.name))
        self.has_keys = any(pause.key and pause.until > now for pause in in_order)
        """Whether any key is paused."""
        self.active = [pause for pause in in_order if pause.until > now and not pause.key]
        self._ended = [pause for pause in in_order if pause.until <= now and not pause.key]
        self.everything = any(pause.scope == Scope.ALL for pause in self.active)
        self.queues = {pause.name for pause in self.active if pause.scope == Scope.QUEUE}
        self.jobs = {pause.name for pause in self.active if pause.scope == Scope.JOB}

    def of_job(self, names: Collection[str]) -> list[Pause]:
        return [p for p in self.active if p.scope == Scope.JOB and p.covers("", names)]

    def holding(self, queue: str, job_names: Collection[str]) -> str | None:
        """The pause that keeps such runs from starting, in words."""
        return next((p.as_sentence() for p in self.active if p.covers(queue, job_names)), None)

    def describe(self) -> list[str]:
        return [pause.describe() for pause in self.active]

    def resumed_at(self, queue: str, job_names: Collection[str]) -> float:
        """When such runs were last freed from a pause. Their wait until then is no stall."""
        return max((p.until for p in self._ended if p.covers(queue, job_names)), default=0.0)
