"""What can be read from a run's record. `Run` adds its history and the commands."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.details import Progress
from flask_jobs.model import codec
from flask_jobs.model.annotations import Call
from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.runs import RunRecord, Stage, State, to_datetime
from flask_jobs.store import steps


class RunFields:
    __slots__ = ("_client", "record")

    def __init__(self, client: Client, record: RunRecord) -> None:
        self._client = client
        self.record = record

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def job(self) -> str:
        """The job's name."""
        known = self._client.catalog.jobs.get(self.record.job)
        return known.name if known else self.record.job

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def version(self) -> str:
        """For `Run.as_seen`."""
        return self.record.version

    @property
    def finished(self) -> bool:
        return self.record.finished_at is not None

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self._call()[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._call()[1]

    @property
    def result(self) -> Any:
        """What the job returned, once it has succeeded."""
        if job := self._client.catalog.jobs.get(self.record.job):
            with suppress(InvalidArguments):  # As in `_call`.
                return job.parameters.annotations.result.decode(self.record.result, "the result")
        return codec.decode(self.record.result)

    @property
    def error(self) -> str | None:
        """Why it failed or is being retried, such as "ValueError: no such order"."""
        return self.record.error

    @property
    def attempts(self) -> int:
        """How many attempts have begun. `history()` describes them."""
        return self.record.attempt

    @property
    def progress(self) -> Progress | None:
        """While it gathers, that of its children, read afresh."""
        run = self.record
        if run.at_step and run.stage == Stage.BLOCKED:
            read = self._client.database.read
            if (step := read(steps.get, run.id, run.at_step)) and step.children:
                return Progress(sum(read(steps.endings, step)), step.children)
        return Progress(*codec.decode(run.progress)) if run.progress else None

    @property
    def meta(self) -> dict[str, Any]:
        return codec.decode(self.record.meta) or {}

    @property
    def name(self) -> str | None:
        return self.record.name

    @property
    def queue(self) -> str:
        return self.record.queue

    @property
    def priority(self) -> int:
        return self.record.priority

    @property
    def category(self) -> str | None:
        return self.record.category

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def schedule(self) -> str | None:
        """The name of the schedule that made it."""
        return self.record.schedule

    @property
    def scheduled_for(self) -> datetime | None:
        """Its slot."""
        return to_datetime(self.record.slot)

    @property
    def missed(self) -> int:
        """How many slots before its own were missed and got no run."""
        return self.record.missed

    @property
    def enqueued_at(self) -> datetime:
        return to_datetime(self.record.enqueued_at)

    @property
    def run_at(self) -> datetime:
        """When it is, or was last, due."""
        return to_datetime(self.record.run_at)

    @property
    def deadline(self) -> datetime | None:
        return to_datetime(self.record.deadline)

    @property
    def started_at(self) -> datetime | None:
        """When its latest attempt began or, for a workflow, its first."""
        return to_datetime(self.record.began_at or self.record.started_at)

    @property
    def finished_at(self) -> datetime | None:
        return to_datetime(self.record.finished_at)

    @property
    def duration(self) -> timedelta | None:
        """That of its last attempt or, for a workflow, all its working time."""
        seconds = self.record.seconds_of_work
        return None if seconds is None else timedelta(seconds=seconds)

    def _call(self) -> Call:
        """Plain data, if the job's code is elsewhere or its types have changed since."""
        arguments = self._client.catalog.arguments_of(self.record, self._client.database)
        if job := self._client.catalog.jobs.get(self.record.job):
            with suppress(InvalidArguments):
                return job.decode_call(arguments)
        args, kwargs = codec.decode(arguments)
        return args, kwargs
