"""The handle to one run."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, Self, cast

from flask import current_app
from werkzeug.local import LocalProxy

from flask_jobs.client import status_links
from flask_jobs.client.client import Client
from flask_jobs.client.details import LOG, Attempt, Message, Progress, message_from
from flask_jobs.client.signals import RunSignal, send_signal, signals_for
from flask_jobs.model import codec, limits, validators
from flask_jobs.model.annotations import Call
from flask_jobs.model.errors import InvalidArguments, JobsError, NotFound, Refused
from flask_jobs.model.runs import Ending, RunRecord, Stage, State, to_datetime
from flask_jobs.store import changes, pruning, runs
from flask_jobs.timing import Duration, parse_duration

_HISTORY_SHOWN = 100

way_to_wait: ContextVar[Callable[["Run"], AbstractContextManager[Callable[[float], None]]]]
way_to_wait = ContextVar("flask_jobs.wait", default=lambda run: nullcontext(time.sleep))
"""Given a run, it yields how to sleep while waiting for it. A job has its own way."""


class Run:
    """A run as it was when last read. `refresh()` reads it again."""

    __slots__ = ("_client", "duplicate", "record")

    def __init__(self, client: Client, record: RunRecord, *, duplicate: bool = False) -> None:
        self._client = client
        self.record = record
        self.duplicate = duplicate
        """True if `using(unique=True)` found this run waiting, and enqueued nothing."""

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
        return Progress(*codec.decode(self.record.progress)) if self.record.progress else None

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
    def started_at(self) -> datetime | None:
        """When its latest attempt began."""
        return to_datetime(self.record.started_at)

    @property
    def finished_at(self) -> datetime | None:
        return to_datetime(self.record.finished_at)

    @property
    def duration(self) -> timedelta | None:
        started_at, finished_at = self.started_at, self.finished_at
        return finished_at - started_at if started_at and finished_at else None

    def messages(self, after: int = 0, limit: int = limits.MESSAGES_PER_RUN) -> list[Message]:
        """Its messages with an `id` above `after`, oldest first, read afresh."""
        after = validators.parse_value("after", after, validators.whole_number(0))
        limit = validators.parse_value("limit", limit, validators.whole_number(1))
        found = list(
            map(message_from, self._client.database.read(runs.messages, self.id, after, limit))
        )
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
                ending=Ending.stored(attempt.ending),
                error=attempt.error,
                traceback=attempt.traceback,
            )
            for attempt in self._client.database.read(runs.attempts, self.id, _HISTORY_SHOWN)
            if attempt.claim < run.claims or run.stage != Stage.RUNNING
        ]
        if self.started_at and run.stage in (Stage.RUNNING, Stage.SUCCEEDED):
            ending = Ending.SUCCEEDED if self.finished else None
            found.append(
                Attempt(run.attempt, run.worker, self.started_at, self.finished_at, ending)
            )
        return found

    def refresh(self) -> Self:
        if (record := self._client.database.read(runs.get, self.id)) is None:
            raise NotFound(
                f"Run {self.id} is not in the jobs database: it was pruned or discarded, "
                "or the session that enqueued it has not committed, or it is still in the outbox."
            )
        self.record = record
        return self

    def wait(self, timeout: Duration | None = None) -> Self:
        """Return once it has finished, however it ended, or raise `TimeoutError`."""
        patience = float("inf") if timeout is None else parse_duration(timeout).total_seconds()
        deadline, pause = time.monotonic() + patience, 0.002
        if self.refresh().finished:
            return self
        if self._client.under_test:
            raise JobsError("Nothing runs by itself under job_tester. Call its drain() first.")
        with way_to_wait.get()(self) as sleep:
            while not self.finished:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"Run {self.id} of {self.job} is still {self.state}.")
                sleep(min(pause, left))
                pause = min(pause * 1.5, 0.2)
                self.refresh()
        return self

    def cancel(self) -> bool:
        """Cancel it or, if it is running, ask it to stop. False if it had already finished."""
        return self._take_change(self._client.database.write(changes.cancel, [self.id]))

    def retry(self) -> bool:
        """Queue it again if it ended without success, or now if it waits for later."""
        if self._take_change(self._client.database.write(changes.retry, [self.id])):
            return True
        if self.record.stage in changes.RETRYABLE:
            self._explain_refused_retry()
        return False

    def discard(self) -> bool:
        """Delete it, with its history. False while it, or a run that needs it, is unfinished."""
        return bool(self._client.database.write(pruning.delete, [self.id]))

    def status_url(self, expires_in: Duration = "24h", *, external: bool = False) -> str:
        """A signed link to its state, progress and typed messages, for the app's pages to poll."""
        return status_links.url(self._client.app, self.id, parse_duration(expires_in), external)

    def _explain_refused_retry(self) -> None:
        database = self._client.database
        if parent := database.read(changes.discarded_parent, self.id):
            raise Refused(
                f"Run {self.id} is to start after run {parent}, which did not succeed and has been "
                "deleted. Enqueue both again."
            )
        if holder := self.name and database.read(runs.holder_of, self.name):
            raise NameInUse(Run(self._client, holder))

    def _call(self) -> Call:
        """Plain data, if the job's code is elsewhere or its types have changed since."""
        if job := self._client.catalog.jobs.get(self.record.job):
            with suppress(InvalidArguments):
                return job.decode_call(self.record.arguments)
        args, kwargs = codec.decode(self.record.arguments)
        return args, kwargs

    def _take_change(self, changed: list[RunRecord]) -> bool:
        after_commit(self._client, changed)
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


def _unpickle_name_in_use(record: RunRecord) -> NameInUse:
    # An app cannot be pickled, so the run belongs to whichever is current when it is used.
    return NameInUse(Run(cast(Client, LocalProxy(lambda: current_app.extensions["jobs"])), record))


def after_commit(
    client: Client, changed: Sequence[RunRecord] = (), new: Sequence[RunRecord] = ()
) -> None:
    """Wake workers and send the signals for runs that this thread has just stored."""
    client.wake()
    if client.registry.reserved_queues:
        client.wake_celery({run.queue for run in (*changed, *new) if run.stage == Stage.READY})
    send_run_signals(client, signals_for(changed, new))


def send_run_signals(client: Client, run_signals: Iterable[RunSignal]) -> None:
    for signal, run, message in run_signals:
        more = {"message": message_from(message)} if message else {}
        send_signal(client.app, signal, run=Run(client, run), **more)
