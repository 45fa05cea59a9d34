"""A worker's hold on one run, for the length of one attempt.

The worker, the executor and the job's own `current_run` calls all meet here.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from flask_jobs import clock, shared_loop, signals
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.client.signals import RunSignal
from flask_jobs.execution.reports import Reports
from flask_jobs.masking import Masker
from flask_jobs.model import masks
from flask_jobs.model.errors import Cancelled, JobsError
from flask_jobs.model.runs import PAST_DEADLINE, Ending, Outcome, Report, RunRecord
from flask_jobs.model.steps import StepRecord
from flask_jobs.store import claims
from flask_jobs.timing import format_duration

current_claim: ContextVar["Claim | None"] = ContextVar("flask_jobs.claim", default=None)
current_step: ContextVar["RunningStep | None"] = ContextVar("flask_jobs.step", default=None)
executing: set["Claim"] = set()
"""The claims whose jobs are running in this process."""

_REASONS = {
    Ending.CANCELLED: "It was cancelled.",
    Ending.INTERRUPTED: "Its worker was told to stop.",
    Ending.LOST: "Its worker no longer holds it, after a long silence or a restore.",
}


@dataclass(eq=False, slots=True)
class RunningStep:
    """A step whose function is running."""

    record: StepRecord
    """With its latest checkpoint."""
    deadline: float = math.inf
    """By `clock.monotonic()`."""
    has_session: bool = False


def _deadline_of_step() -> float:
    return step.deadline if (step := current_step.get()) else math.inf


def _nothing() -> None:
    pass


class Claim:
    def __init__(self, client: Client, run: RunRecord) -> None:
        self.client = client
        self.run = run
        """The record as last stored."""
        self.job = client.catalog.jobs[run.job]
        self.timeout: timedelta | None = run.option("timeout") or self.job.options.timeout
        self._ends_at_deadline = False
        if run.deadline:
            left = timedelta(seconds=max(run.deadline - (run.started_at or 0), 0.001))
            if self.timeout is None or left <= self.timeout:
                self.timeout, self._ends_at_deadline = left, True
        self.claimed_at = self.moved_at = clock.monotonic()
        """`moved_at` is when the job last reported."""
        self.started_at: float | None = None
        """When an executor began. These times are by `clock.monotonic()`."""
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        """Under test, what the job or its step has raised."""
        self.checkpoint = run.checkpoint
        self.stopped_as: Ending | None = None
        self.on_stop: Callable[[], object] | None = None
        """Set by an executor that can interrupt the job: it cancels the task or kills the child."""
        self.on_cancelled: Callable[[], None] | None = None
        """Called just before `Cancelled` is raised."""
        self.sleepers: list[threading.Event] = []
        """One for each thread that is in `sleep`."""
        self.awaited: list[str] = []
        """The runs that the job is waiting for, in `Run.wait`."""
        self.on_change: Callable[[], object] = _nothing
        """Called when `awaited` or `step_deadlines` has changed."""
        self.may_wait = True
        self.step_deadlines: list[float] = []
        """Those of its running steps that have a timeout."""
        self.forgiven = run.forgiven
        """See `RunRecord.forgiven`. A new step may raise it."""
        self.held_up_for = 0.0
        """Seconds for which another job blocked the loop. They do not count towards the timeout."""
        self.overdue_for = 0.0
        """Seconds that it has had to stop in, since its timeout or a step's."""
        self.has_skipped_work = False
        """Whether `Cancelled` ended a call in one of the job's threads, perhaps unseen by it."""
        self.outer_span: dict[str, dict[str, str]] | None = None
        """In an isolated job's process, the attempt's span. The worker ends it, even on a kill."""
        self._reason: str | None = None
        self._reports: Reports | None = None  # Most jobs report nothing.

    @cached_property
    def masker(self) -> Masker:
        return masks.masker_of(self.run, self.job)

    @property
    def reports(self) -> Reports:
        return self._reports or self.begin_reports()

    def begin_reports(self) -> Reports:
        if self._reports is None:
            self._reports = Reports(self.run)
        return self._reports

    def now(self) -> float:
        """The database's time, without asking it."""
        if stand_in := self.client.database.clock:
            return stand_in()
        return (self.run.started_at or 0) + clock.monotonic() - self.claimed_at

    def pending_report(self) -> Report | None:
        return self._reports.pending(self.run) if self._reports else None

    def confirm_report(self, report: Report) -> list[RunSignal]:
        """Note that a report has been stored, and return the signals to send for it."""
        run, self.moved_at = report.run, clock.monotonic()
        self.run = self.run._replace(progress=run.progress, message_count=run.message_count)
        for step in report.steps:
            self.reports.begun.pop(step.number, None)
        found = [RunSignal(signals.job_message, run, message) for message in report.messages]
        return [*found, RunSignal(signals.job_progressed, run)] if report.progressed else found

    def note_new_step(self, forgiven: int) -> None:
        self.moved_at, self.forgiven = clock.monotonic(), forgiven

    def report(self, kind: str, level: str, text: str, data: str | None = None) -> None:
        """Add a message of the job's."""
        step = current_step.get()
        name = self.masker(step.record.name) if step else None
        self.reports.add(self.now(), kind, level, text, data, name)

    def drop_reports(self) -> None:
        self._reports = None

    def overtime(self, now: float) -> float | None:
        """Seconds past its timeout, negative before it; None if it has none or has not begun."""
        timeout = self.timeout
        if timeout is None or self.started_at is None:
            return None
        return now - self.started_at - self.held_up_for - timeout.total_seconds()

    def stop(self, ending: Ending, reason: str | None = None) -> None:
        """Have the job's next `current_run` call or `await` raise `Cancelled`."""
        if self.stopped_as is None:
            self._reason, self.stopped_as = reason, ending
            if on_stop := self.on_stop:
                on_stop()
            for sleeper in self.sleepers.copy():
                sleeper.set()

    def raise_if_stopped(self) -> None:
        if self.timeout and (self.overtime(clock.monotonic()) or 0) > 0:
            self.stop(Ending.TIMED_OUT)
        if self.stopped_as:
            if self.on_cancelled:
                self.on_cancelled()
            raise Cancelled(self.reason_for(self.stopped_as))
        if self.step_deadlines and clock.monotonic() >= _deadline_of_step():
            raise Cancelled("The step has timed out.")

    def sleep(self, seconds: float) -> None:
        """Raises `Cancelled` as soon as the claim is stopped."""
        self.sleepers.append(stopped := threading.Event())
        deadline = clock.monotonic() + seconds
        try:
            self.raise_if_stopped()
            while (left := deadline - (now := clock.monotonic())) > 0:
                overtime = self.overtime(now)
                left = min(left, _deadline_of_step() - now)
                stopped.wait(left if overtime is None else min(left, -overtime))
                self.raise_if_stopped()
        finally:
            self.sleepers.remove(stopped)

    @contextmanager
    def waiting_for(self, awaited: Run) -> Iterator[Callable[[float], None]]:
        """Lend the job's permit. Yields the way to sleep meanwhile."""
        if not self.may_wait:
            raise JobsError(
                "Too many jobs of this worker are waiting for other runs already. To wait without "
                "holding a thread, use current_run.gather."
            )
        seen = awaited.record

        def sleep(seconds: float) -> None:
            nonlocal seen
            job = self.client.catalog.jobs.get(awaited.record.job)
            if job and job.uses_loop and self.job.uses_loop and shared_loop.is_current():
                raise JobsError(
                    f"run.wait() would block the event loop that {job.name} needs. "
                    "Write `await run.wait_async()`."
                )
            # A change in the awaited run counts for this job too, or it would look stalled.
            if awaited.record != seen and clock.monotonic() - self.moved_at > 1:
                seen, self.moved_at = awaited.record, clock.monotonic()
                self.client.database.write(claims.note_movement, self.run)
            self.sleep(seconds)

        self.awaited.append(awaited.id)
        try:
            self.on_change()
            yield sleep
        finally:
            self.awaited.remove(awaited.id)
            self.on_change()

    def reason_for(self, ending: Ending) -> str:
        if ending is Ending.TIMED_OUT and self._ends_at_deadline:
            return self._reason or PAST_DEADLINE
        if ending is Ending.TIMED_OUT and not self._reason:
            return f"It timed out after {format_duration(self.timeout or timedelta())}."
        return self._reason or _REASONS[ending]

    def conclude(
        self,
        ending: Ending,
        *,
        result: str | None = None,
        error: str | None = None,
        traceback: str | None = None,
        retry_in: float | None = None,
        at_step: int | None = None,
        depth: int = 0,
        is_forgiven: bool = False,
        starts_over: tuple[str, str] | None = None,
    ) -> Outcome:
        """The outcome of an attempt that ends now."""
        now = clock.monotonic()
        seconds = now - (self.started_at or now)
        if self._ends_at_deadline and ending is Ending.TIMED_OUT and not self._reason:
            retry_in = None
        facts = result, error, traceback, retry_in, now, seconds, at_step, depth, is_forgiven
        return Outcome(self.run, ending, *facts, starts_over)
