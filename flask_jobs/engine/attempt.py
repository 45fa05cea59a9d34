"""One try at a run: calling the job, and saying what came of it."""

import contextvars
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any

from flask_jobs.client.catalog import LocalJob
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.engine import stop_signals
from flask_jobs.engine.app_context import app_context_for
from flask_jobs.engine.coroutines import run_coroutine
from flask_jobs.engine.reporting import Reporter
from flask_jobs.engine.retries import seconds_to_retry
from flask_jobs.model import codec
from flask_jobs.model.errors import Cancelled, Fail, InvalidArguments, Retry
from flask_jobs.model.runs import Ending, Outcome, Report, RunRecord
from flask_jobs.model.text import describe_error
from flask_jobs.timing import format_duration

logger = logging.getLogger("flask_jobs")

current_attempt: contextvars.ContextVar["Attempt | None"] = contextvars.ContextVar(
    "flask_jobs.attempt", default=None
)

_REASONS = {
    Ending.CANCELLED: "It was cancelled.",
    Ending.INTERRUPTED: "Its worker was told to stop.",
    Ending.LOST: "Its worker had fallen silent, and the run went to another.",
}


class Attempt:
    def __init__(self, client: Client, run: RunRecord) -> None:
        self.client = client
        self.run = run
        """The record as last stored."""
        self.job: LocalJob = client.catalog.jobs[run.job]
        self.started: float | None = None
        self.not_before: float | None = None
        """Its slot. Both are by `time.monotonic()`."""
        self.outcome: Outcome | None = None
        self.checkpoint = run.checkpoint
        self.is_forked_copy = False
        self.stopped_as: Ending | None = None
        self.on_stop: Callable[[], object] | None = None
        """Stops the job's task or child process."""
        self.sleepers: list[threading.Event] = []
        """One for each thread that is in `current_run.sleep`."""
        self.on_cancelled: Callable[[], None] | None = None
        """Called just before `Cancelled` is raised."""
        self._reporter: Reporter | None = None

    @property
    def reporter(self) -> Reporter:
        if self._reporter is None:
            self._reporter = Reporter(self.run)
        return self._reporter

    def pending_report(self) -> Report | None:
        return self._reporter.pending(self.run) if self._reporter else None

    def drop_reports(self) -> None:
        self._reporter = None

    def pretend_to_sleep(self, seconds: float) -> None:
        """Let a test pass over a sleep, which still counts towards the timeout."""
        self.started = (self.started or 0) - seconds
        self.check()

    def overtime(self, now: float) -> float | None:
        """Seconds past its timeout, negative before it; None if it has none or has not begun."""
        timeout = self.job.options.timeout
        if timeout is None or self.started is None:
            return None
        return now - self.started - timeout.total_seconds()

    def stop(self, ending: Ending) -> None:
        """Have the job's next `current_run` call or `await` raise `Cancelled`."""
        if self.stopped_as is None:
            self.stopped_as = ending
            if on_stop := self.on_stop:
                on_stop()
            for sleeper in self.sleepers.copy():
                sleeper.set()

    def check(self) -> None:
        if self.job.options.timeout and (self.overtime(time.monotonic()) or 0) > 0:
            self.stop(Ending.TIMED_OUT)
        if self.stopped_as:
            if self.on_cancelled:
                self.on_cancelled()
            raise Cancelled(self._reason(self.stopped_as))

    def execute(self) -> Outcome:
        """Run the job to its end. Whatever it does, this returns an outcome."""
        # A slot that is further off than any lead means that the clock has been put back.
        if self.not_before and 0 < (early := self.not_before - time.monotonic()) < 1:
            time.sleep(early)
        self.started = time.monotonic()
        # An empty context keeps one job's context variables from the next, and a test's from both.
        return contextvars.Context().run(self._try)

    def conclude(
        self,
        ending: Ending,
        *,
        result: str | None = None,
        error: str | None = None,
        traceback: str | None = None,
        retry_in: float | None = None,
    ) -> Outcome:
        now = time.monotonic()
        seconds = now - (self.started or now)
        return Outcome(self.run, ending, result, error, traceback, retry_in, now, seconds)

    def _try(self) -> Outcome:
        current_attempt.set(self)
        try:
            self.check()
            return self._perform()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and _is_main_thread():
                raise
            current_attempt.set(None)
            return self._after_error(error)

    def _perform(self) -> Outcome:
        with app_context_for(self.client, self.run):
            if wrappers := self.client.registry.wrappers:
                with ExitStack() as stack:
                    for wrapper in wrappers:
                        stack.enter_context(wrapper(Run(self.client, self.run)))
                    result = None  # A wrapper may swallow the job's exception.
                    result = self._call()
            else:
                result = self._call()
        try:
            encoded = None if result is None else codec.encode(result, "the result")
        except InvalidArguments as error:
            raise Fail(f"{error} The job did its work, so it is not tried again.") from None
        return self.conclude(Ending.SUCCEEDED, result=encoded)

    def _call(self) -> Any:
        args, kwargs = codec.decode(self.run.arguments)
        if self.run.event:
            kwargs = self.job.parameters.narrow(kwargs)
        try:
            result = self.job.definition.call(args, kwargs)
            return run_coroutine(result, self) if inspect.iscoroutine(result) else result
        finally:
            if self.is_forked_copy:
                _end_forked_copy(sys.exception())

    def _after_error(self, error: BaseException) -> Outcome:
        summary, traceback = describe_error(error)
        ending = self.stopped_as or Ending.FAILED
        if self.stopped_as:
            summary = self._reason(self.stopped_as)
        retry_in = None
        if ending in (Ending.FAILED, Ending.TIMED_OUT):
            retry_in = seconds_to_retry(self.run, self.job.options, error)
        outcome = self.conclude(ending, error=summary, traceback=traceback, retry_in=retry_in)
        log_outcome(outcome, error)
        return outcome

    def _reason(self, ending: Ending) -> str:
        if ending is Ending.TIMED_OUT:
            return f"It timed out after {format_duration(self.job.options.timeout or timedelta())}."
        return _REASONS[ending]


def log_outcome(outcome: Outcome, error: BaseException | None = None) -> None:
    """Log an attempt that did not succeed. With no logging set up, a failure goes to stderr."""
    run = outcome.run
    text = f"Attempt {run.attempt} of {run.job} (run {run.id}) ended as {outcome.ending}"
    level = logging.INFO if outcome.ending is Ending.CANCELLED else logging.WARNING
    if outcome.retry_in is not None:
        wait = timedelta(seconds=round(outcome.retry_in, 0 if outcome.retry_in > 10 else 1))
        text += f", and is tried again in {format_duration(wait)}"
        level = logging.INFO if isinstance(error, Retry) else level
    elif outcome.ending in (Ending.FAILED, Ending.TIMED_OUT):
        level = logging.ERROR
    if logger.isEnabledFor(level):
        has_trace = error is not None and outcome.ending in (Ending.FAILED, Ending.TIMED_OUT)
        info = (
            (type(error), error, error.__traceback__) if error is not None and has_trace else None
        )
        message = ("%s: %s", (text, outcome.error))
        record = logger.makeRecord(logger.name, level, __file__, 0, *message, info)
        # Error trackers get the exception itself; formatters print the text with secrets masked.
        record.exc_text = (outcome.traceback or "").rstrip() if has_trace else None
        with suppress(Exception):  # A log filter that raises must not cost the run its outcome.
            logger.handle(record)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _after_fork() -> None:
    """A job's child process must not keep the worker's handlers, or it could not be terminated."""
    if attempt := current_attempt.get():
        attempt.is_forked_copy = True
        stop_signals.restore_defaults()


def _end_forked_copy(error: BaseException | None) -> None:
    """The job forked and its copy has returned too. That copy must not go on as a worker."""
    code = error.code if isinstance(error, SystemExit) else error
    os._exit(code if isinstance(code, int) else int(code is not None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
