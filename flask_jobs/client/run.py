"""A run as an app sees it: its fields, its history and the commands on it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from flask import current_app
from werkzeug.local import LocalProxy

from flask_jobs import clock
from flask_jobs.client import notifications, status_links
from flask_jobs.client.after_commit import after_commit, finish_fan_outs
from flask_jobs.client.client import Client
from flask_jobs.client.details import LOG, Attempt, Message, Progress, Step, message_from
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import pruning, steering
from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidArguments, JobsError, NotFound, Refused
from flask_jobs.model.runs import RETRYABLE_STAGES, Ending, RunRecord, Stage, State, to_datetime
from flask_jobs.model.values import codec, validators
from flask_jobs.model.values.annotations import Call
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.store import runs, steps
from flask_jobs.timing import Duration, parse_duration

T = TypeVar("T")

_HISTORY_SHOWN = 100

way_to_wait: ContextVar[Callable[["Run"], AbstractContextManager[Callable[[float], None]]]]
way_to_wait = ContextVar("flask_jobs.wait", default=lambda run: nullcontext(clock.sleep))
"""Yields the function that `Run.wait` sleeps with. Inside a job it is `Claim.waiting_for`."""


class Run:
    """A run as it was when last read. `refresh()` reads it again."""

    __slots__ = ("_client", "_in_outbox", "_seen", "duplicate", "record")

    def __init__(self, client: Client, record: RunRecord, *, duplicate: bool = False) -> None:
        self._client = client
        self.record = record
        self.duplicate = duplicate
        """True if `unique`, `debounce` or `once` found this run, and enqueued nothing."""
        self._in_outbox: RunRecord | None = None
        """The call of a duplicate. It gets a run of its own if this one starts before it moves."""
        self._seen: str | None = None

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.job}: {self.state}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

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

    def messages(self, after: int = 0, limit: int = limits.MESSAGES_PER_RUN) -> list[Message]:
        """Its messages with an `id` above `after`, oldest first, read afresh."""
        after = validators.parse_value("after", after, validators.whole_number(0))
        limit = validators.parse_value("limit", limit, validators.whole_number(1))
        records = self._client.database.read(runs.messages, self.id, after, limit)
        found = [message_from(record) for record in records]
        if found and (dropped := found[0].id - after - 1):
            text = f"[… {dropped:,} earlier messages were dropped …]"
            found.insert(0, Message(found[0].id - 1, found[0].at, LOG, "WARNING", text, {}))
        return found

    def history(self) -> list[Attempt]:
        """Its latest hundred attempts, oldest first, each with its traceback."""
        run = self.record
        found = [
            Attempt(
                number=attempt.number,
                worker=attempt.worker,
                started_at=to_datetime(attempt.started_at),
                finished_at=to_datetime(attempt.finished_at),
                ending=Ending(attempt.ending),
                error=attempt.error,
                traceback=attempt.traceback,
            )
            for attempt in self._client.database.read(runs.attempts, self.id, _HISTORY_SHOWN)
            if attempt.claim < run.claims or run.stage != Stage.RUNNING
        ]
        if run.started_at and run.stage in (Stage.RUNNING, Stage.SUCCEEDED):
            began, ending = to_datetime(run.started_at), Ending.SUCCEEDED if self.finished else None
            found.append(Attempt(run.attempt, run.worker, began, self.finished_at, ending))
        return found

    def steps(self, limit: int = limits.STEPS) -> list[Step]:
        """Its latest steps, waits and gathers, oldest first, read afresh."""
        limit = validators.parse_value("limit", limit, validators.whole_number(1))
        database = self._client.database
        return [Step(database, step) for step in database.read(steps.latest, self.id, limit)]

    @property
    def parent(self) -> "Run | None":
        """The run that gathers it, read afresh."""
        found = self.record.parent and self._client.database.read(runs.get, self.record.parent)
        return Run(self._client, found) if found else None

    def refresh(self) -> Self:
        if (record := self._client.database.read(runs.as_stored, self.id)) is None:
            raise NotFound(
                f"Run {self.id} is not in the jobs database: it was pruned or discarded, "
                "or the session that enqueued it has not committed, or it is still in the outbox."
            )
        self.record = record
        return self

    def wait(self, timeout: Duration | None = None) -> Self:
        """Return once it has finished, however it ended, or raise `TimeoutError`."""
        if not self.refresh().finished:
            with way_to_wait.get()(self) as sleep:
                for pause in self._pauses(timeout):
                    sleep(pause)
                    self.refresh()
        return self

    async def wait_async(self, timeout: Duration | None = None) -> Self:
        """`wait`, without blocking the event loop."""
        if not (await off_the_loop(self.refresh)).finished:
            with way_to_wait.get()(self) as sleep:
                for pause in self._pauses(timeout):
                    await asyncio.sleep(pause)
                    await off_the_loop(lambda: (sleep(0), self.refresh()))
        return self

    def as_seen(self, version: str | None) -> "Run":
        """A handle whose commands raise `Refused` unless the run is still at this `version`."""
        handle = Run(self._client, self.record)
        handle._seen = version
        return handle

    def cancel(self) -> bool:
        """Cancel it or, if it is running, ask it to stop. False if it had already finished."""
        self._client.before_ending()
        return self._take_change(self._write(steering.cancel, [self.id]))

    def retry(self, *, from_step: str | Step | None = None) -> bool:
        """Queue it again if it ended without success, or now if it waits for later.

        With `from_step`, any finished run forgets that step and all that began later.
        """
        if from_step is None:
            changed = self._write(steering.retry, [self.id])
        elif isinstance(from_step, Step):  # The waits for one topic have the same name.
            changed = self._write(steering.retry_from, self.id, from_step.number)
        else:
            name = validators.parse_value("from_step", from_step, validators.name)
            changed = self._write(steering.retry_from, self.id, name)
        if self._take_change(changed):
            return True
        if self.record.stage in RETRYABLE_STAGES or (from_step and self.finished):
            self._explain_refused_retry()
        return False

    def notify(
        self,
        topic: str,
        value: Any = None,
        *,
        session: Any = None,
        once: str | int | UUID | None = None,
    ) -> bool:
        """Store a value for its `current_run.wait_for(topic)`.

        False if the run has finished, or its latest wait for that topic has timed out. A second
        call with the same topic and `once` does nothing, and returns true.
        """
        notification = notifications.draft(self.id, topic, value, once)
        if session is not None:
            return notifications.store_on_commit(self._client, self.record, notification, session)
        is_in_time, woken = self._write(notifications.store, self.record, notification)
        after_commit(self._client, woken)
        return is_in_time

    def end_wait(self, step: int | None = None) -> bool:
        """Have the time of its `wait` or `wait_for` be up now, if it is at one, or at this one."""
        return self._take_change(self._write(steering.end_wait, self.id, step))

    def discard(self) -> bool:
        """Delete it, with its history. False if it is unfinished, or another run still needs it."""
        return bool(self._write(pruning.delete, [self.id]))

    def status_url(self, expires_in: Duration = "24h", *, external: bool = False) -> str:
        """A signed link to its state, progress and typed messages, for the app's pages to poll."""
        return status_links.url(self._client.app, self.id, parse_duration(expires_in), external)

    def _write(self, change: Callable[..., T], *args: Any) -> T:
        def if_unchanged(db: Transaction) -> T:
            if self._seen and [run.version for run in runs.lock(db, [self.id])] != [self._seen]:
                raise Refused(f"Run {self.id} has changed since you saw it, so nothing was done.")
            return change(db, *args)

        return self._client.database.write(if_unchanged)

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        """The seconds between looks, for as long as it is unfinished."""
        patience = float("inf") if timeout is None else parse_duration(timeout).total_seconds()
        deadline, pause = clock.monotonic() + patience, 0.002
        if self._client.under_test:
            raise JobsError("Nothing runs by itself under job_tester. Call its drain() first.")
        while not self.finished:
            if (left := deadline - clock.monotonic()) <= 0:
                raise TimeoutError(f"Run {self.id} of {self.job} is still {self.state}.")
            self._client.on_waiting()
            yield min(pause, left)
            pause = min(pause * 1.5, 0.2)

    def _explain_refused_retry(self) -> None:
        database = self._client.database
        if holder := self.name and database.read(runs.holder_of, self.name):
            raise NameInUse(Run(self._client, holder))
        if reason := database.read(steering.refused_retries, [self.id]).get(self.id):
            raise Refused(f"Run {self.id} cannot be retried. {reason}")

    def _take_change(self, changed: list[RunRecord]) -> bool:
        after_commit(self._client, changed)
        finish_fan_outs(self._client, changed)
        if changed:
            self.record = changed[0]
        else:
            self.refresh()
        return bool(changed)


class NameInUse(JobsError):
    """An unfinished run already has this name. That run is `.run`."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"The name {run.name!r} is held by run {run.id}, which is {run.state}.")
        self.run = run

    def __copy__(self) -> Self:
        return type(self)(self.run)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_name_in_use, (self.run.record,)


class _RunAsValue(Run):
    """One that was stored as an argument or a result. It is read when it is first used."""

    __slots__ = ("_id",)

    def __init__(self, run_id: str) -> None:
        self._client, self._id = _CURRENT_CLIENT, run_id
        self.duplicate, self._in_outbox, self._seen = False, None, None

    def __repr__(self) -> str:
        return f"<Run {self._id}>"

    def __getattr__(self, name: str) -> RunRecord:
        if name != "record":
            raise AttributeError(name)
        return self.refresh().record

    @property
    def id(self) -> str:
        return self._id


# An app can be neither stored nor pickled, so such a run belongs to whichever is current.
_CURRENT_CLIENT = cast(Client, LocalProxy(lambda: current_app.extensions["jobs"]))
codec.add_type(Run, "run", lambda run: run.id, _RunAsValue)


def _unpickle_name_in_use(record: RunRecord) -> NameInUse:
    return NameInUse(Run(_CURRENT_CLIENT, record))
