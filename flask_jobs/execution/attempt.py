"""What every attempt does around its job, on a thread or on the event loop."""

import inspect
import os
import sys
from functools import partial
from typing import Any, NoReturn
from urllib.parse import urlsplit

from flask.ctx import AppContext

from flask_jobs import clock
from flask_jobs.client.details import LOG
from flask_jobs.client.enqueuing import makes_echoes
from flask_jobs.client.run import way_to_wait
from flask_jobs.execution import failures, stop_signals, uncommitted
from flask_jobs.execution.claim import Claim, current_claim, executing
from flask_jobs.execution.workflows import journal
from flask_jobs.execution.workflows.journal import StartingOver, Unwinding, Waiting
from flask_jobs.lifecycle import listeners
from flask_jobs.log import logger
from flask_jobs.model import limits
from flask_jobs.model.errors import Fail, Snooze
from flask_jobs.model.runs import DROPPED_RESULT, Ending, Outcome
from flask_jobs.model.schedules import END_EVENTS
from flask_jobs.model.steps import SNOOZED
from flask_jobs.model.values import declared
from flask_jobs.model.values.text import storable

_forked_by: Claim | None = None
"""In a process that a job has forked, the claim of that job."""
_logged: set[tuple[str, str]] = set()
"""Jobs, each with a problem that it has been warned of."""


def has_reading_to_do(claim: Claim) -> bool:
    return claim.run.claims > 1 or claim.run.event in END_EVENTS


def read(claim: Claim) -> None:
    """What must be known before the job is called: its stored steps, and those of its subject."""
    journal.load(claim)
    if claim.run.event in END_EVENTS:
        look = partial(claim.client.database.read, listeners.steps_in_doubt, claim.run.id)
        for step, may_undo in journal.persist(claim, look):
            from flask_jobs.execution.workflows import session_steps  # Loads SQLAlchemy.

            session_steps.settle(claim, step, may_undo=may_undo)


def begin(claim: Claim) -> AppContext:
    """Make the claim current. Returns the app context for the job."""
    claim.started_at = clock.monotonic()
    executing.add(claim)
    current_claim.set(claim)
    uncommitted.watch(claim.client.app)
    way_to_wait.set(claim.waiting_for)
    if claim.run.option("is_echo"):
        makes_echoes.set(True)
    claim.raise_if_stopped()
    return app_context(claim)


def call(claim: Claim) -> Any:
    arguments = claim.client.catalog.arguments_of(claim.run, claim.client.database)
    args, kwargs = claim.job.decode_call(arguments)
    # A worker takes no such run, but an isolated job's process may have loaded newer code.
    if claim.run.schedule and declared.places({"args": args, "kwargs": kwargs}):
        raise Fail(f"The schedule {claim.run.schedule!r} no longer declares this run's arguments.")
    if claim.run.event:
        kwargs = claim.job.parameters.narrow(kwargs)
    return claim.job.call(args, kwargs)


def succeeded(claim: Claim, result: Any) -> Outcome:
    """For a job that has returned. This raises if that was not because its work is done."""
    if claim.has_skipped_work:
        claim.raise_if_stopped()
    if steps := journal.find(claim):
        if not claim.stopped_as:
            steps.raise_if_given_up()
        if isinstance(steps.unwinding, Waiting):
            steps.refuse(
                f"The job swallowed the exception that suspends it at {steps.unwinding.step.name!r}"
                ". Catch Exception, not BaseException, and do not return from a finally block."
            )
        if steps.unwinding or not claim.stopped_as:
            steps.raise_if_unsound()
            steps.require_same_path()
    if inspect.isgenerator(result) and claim.job.wraps_generator:
        raise Fail("The job is a generator, so calling it did not run its body.")
    uncommitted.require_commit(claim)
    executing.discard(claim)
    if steps := journal.close(claim):
        failures.log_caught(steps)
    return claim.conclude(Ending.SUCCEEDED, result=_encode(claim, result))


def failed(claim: Claim, error: BaseException) -> Outcome:
    """For a job that has raised, which it also does in order to wait."""
    executing.discard(claim)
    current_claim.set(None)
    steps = journal.close(claim)
    if steps and (unwinding := steps.unwinding):
        # A `TaskGroup` wraps it in a group. Only a wait gives way to an error beside it.
        is_alone = not BaseExceptionGroup("", [error]).split(Unwinding)[1]
        error = unwinding if is_alone or not isinstance(unwinding, Waiting) else error
    if not isinstance(error, Waiting | Snooze | StartingOver):
        return failures.outcome_of_error(claim, error, steps)
    if steps:
        failures.log_caught(steps)
    if isinstance(error, StartingOver):
        return claim.conclude(Ending.WAITING, retry_in=0, at_step=SNOOZED, starts_over=error.args)
    if isinstance(error, Snooze):
        return claim.conclude(Ending.WAITING, retry_in=error.after.total_seconds(), at_step=SNOOZED)
    at_step = error.step.number if error.look_again_in is None else SNOOZED
    return claim.conclude(Ending.WAITING, retry_in=error.look_again_in, at_step=at_step)


def _encode(claim: Claim, result: Any) -> str | None:
    """The work is done, so a result that cannot be stored is left out and fails nothing."""
    try:
        return claim.job.parameters.annotations.result.encode(result, "the result", lenient=True)
    except Exception as error:  # noqa: BLE001  A model's own validators may raise anything.
        _warn(claim, "The run has succeeded without a result.", cause=f"{error} ")
        return DROPPED_RESULT


def _warn(claim: Claim, problem: str, cause: str = "") -> None:
    """Warn in the run's messages, and once for each job in the log. `cause` may quote its data."""
    text = storable(cause + problem, limits.MESSAGE_LENGTH, claim.masker)
    claim.reports.add(claim.now(), LOG, "WARNING", text)
    if (claim.job.name, problem) not in _logged:
        _logged.add((claim.job.name, problem))
        shown = problem if claim.run.sensitive else text
        logger.warning("Run %s of %s: %s", claim.run.id, claim.job.name, shown)


def app_context(claim: Claim) -> AppContext:
    """A fresh one, in which `url_for` knows the site."""
    app = claim.client.app
    context = app.app_context()
    if site := claim.run.site or claim.client.settings.base_url:
        url = urlsplit(site)
        context.url_adapter = app.url_map.bind(
            url.netloc, script_name=url.path or "/", url_scheme=url.scheme
        )
    elif context.url_adapter is None:
        context.url_adapter = _NoSite()  # type: ignore[assignment]
    return context


class _NoSite:
    """Stands in for the URL adapter, so that the error names our setting."""

    def build(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "url_for in a job needs the site's address. Set JOBS_BASE_URL, such as "
            "'https://example.com', or enqueue with using(site=...)."
        )


def exit_if_forked(claim: Claim) -> None:
    """If the job forked and its copy has returned too, that copy must not go on as a worker."""
    if claim is _forked_by:
        error = sys.exception()
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))


def _after_fork() -> None:
    global _forked_by
    executing.clear()
    if _forked_by := current_claim.get():
        stop_signals.restore_defaults()  # With the worker's handlers it could not be terminated.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
