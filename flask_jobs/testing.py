"""`JobTester`, and the pytest plugin with its fixture `job_tester`."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from flask import Flask

from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs
from flask_jobs.database import transaction
from flask_jobs.database.location import choose_test_database, engines_of
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.workflows.journal import Unwinding
from flask_jobs.hosts import servers
from flask_jobs.model import limits
from flask_jobs.model.errors import Cancelled, Retry, RunFailed
from flask_jobs.model.runs import Ending, RunRecord, Stage, to_datetime
from flask_jobs.model.schedule_fields import Named, name_of
from flask_jobs.schedules.events import start_application
from flask_jobs.timing import Duration, parse_duration
from flask_jobs.worker.inline import InlineWorker

__all__ = ["JobTester", "job_tester"]

Jobs = str | Named | Iterable[str | Named] | None

_MOST_STEPS_AT_ONE_TIME = 100_000


class JobTester:
    """Runs an app's jobs on the test's own thread, by a clock that moves only when told to.

    While it is open the app uses an empty throwaway database.
    """

    def __init__(self, app: Flask, *, now: datetime | None = None) -> None:
        if "jobs" not in app.extensions:
            raise RuntimeError("job_tester needs an app that is set up with a JobScheduler.")
        self._client: Client = app.extensions["jobs"]
        self._now = (now or datetime.now(UTC).replace(microsecond=0)).timestamp()
        self._earlier = vars(self._client).pop("database", None)
        self._client.database = database = choose_test_database(app)
        database.clock = lambda: self._now
        database.write(transaction.empty_tables)
        self._client.under_test, self._client.synced = True, None
        self._worker = InlineWorker(self._client)

    @property
    def now(self) -> datetime:
        """The scheduler's time. Set it before anything else, for a test that needs a fixed date."""
        return to_datetime(self._now)

    @now.setter
    def now(self, moment: datetime) -> None:
        if moment.utcoffset() is None:
            raise ValueError(f"{moment!r} has no time zone. Add tzinfo=UTC.")
        self._now = moment.timestamp()

    def drain(self, *, only: Jobs = None, raise_errors: bool = False) -> list[Run]:
        """Do all that is due now. Returns the runs that finished, unless skipped, in order."""
        _warn_of_open_transactions(self._client.app)
        self._worker.keep_to(self._names_of(only))
        finished: list[Run] = []
        for _ in range(_MOST_STEPS_AT_ONE_TIME):
            if (changed := self._worker.step()) is None:
                return finished
            if raise_errors:
                _raise_any_error(self._worker.last_claim, changed)
            finished += [
                Run(self._client, run)
                for run in changed
                if run.finished_at and run.stage != Stage.SKIPPED
            ]
        raise RuntimeError("drain() would never end: some job keeps enqueuing more work.")

    def advance(
        self, duration: Duration, *, only: Jobs = None, raise_errors: bool = False
    ) -> list[Run]:
        """Move the clock on through each slot and retry. Returns the runs that finished."""
        until = (self.now + parse_duration(duration)).timestamp()
        drain = partial(self.drain, only=self._names_of(only), raise_errors=raise_errors)
        finished = drain()
        while (next_at := self._worker.poll().next_at) is not None and self._now < next_at <= until:
            self._now = next_at
            finished += drain()
        self._now = until
        return finished

    def start_application(self) -> list[Run]:
        """Act out a start of the server, for `application_start` and `run_on_start`, and drain."""
        client = self._client
        self._worker.poll()
        start_id = servers.this_process("test").start_id
        fired = client.database.write(start_application, client.catalog, start_id)
        after_commit(client, fired.changed, fired.new)
        return self.drain()

    def enqueued(self, job: object = None) -> list[Run]:
        """The waiting runs, of one job or of all, oldest first."""
        return Runs(self._client).list(job=job, state="queued", limit=limits.PAGE_SIZE)[::-1]

    def close(self) -> None:
        """Give the app back its own database."""
        client = self._client
        vars(client).pop("database").close()
        if self._earlier:
            client.database = self._earlier
        client.under_test, client.synced = False, None

    def _names_of(self, only: Jobs) -> list[str] | None:
        if only is None:
            return None
        jobs = only if isinstance(only, Iterable) and not isinstance(only, str) else [only]
        return [self._client.catalog.job(str(name_of(job))).name for job in jobs]


def _raise_any_error(claim: Claim | None, changed: list[RunRecord]) -> None:
    """A job that asks for a `Retry` has no error, until it has no attempts left."""
    outcome = claim and claim.outcome
    if claim and claim.error and not isinstance(claim.error, Retry | Cancelled | Unwinding):
        raise claim.error
    has_timed_out = outcome and outcome.ending is Ending.TIMED_OUT
    for run in changed:
        if run.stage == Stage.FAILED or has_timed_out:
            raise RunFailed(f"Run {run.id} of {run.job}: {run.error}")


def _warn_of_open_transactions(app: Flask) -> None:
    """A SQLite database in memory has one connection, which the test and its jobs share."""
    for engine in engines_of(app):
        shared = vars(engine.pool).get("connection")
        if getattr(getattr(shared, "dbapi_connection", None), "in_transaction", False):
            text = "Commit before you run jobs. They would see the test's writes, and undo them."
            warnings.warn(text, stacklevel=3)


def job_tester(app: Flask) -> Iterator[JobTester]:
    """A `JobTester` for the `app` fixture."""
    tester = JobTester(app)
    yield tester
    tester.close()


with suppress(ImportError):  # JobTester also serves unittest.
    import pytest

    job_tester = pytest.fixture(job_tester)
