"""The ordinary executor: it calls the job on the present thread."""

import contextvars
import inspect
import os
import sys
import threading
import time
from contextlib import ExitStack
from typing import Any, NoReturn
from urllib.parse import urlsplit

from flask.ctx import AppContext

from flask_jobs.client.client import Client
from flask_jobs.client.run import Run, way_to_wait
from flask_jobs.execution import stop_signals
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.execution.event_loop import run_coroutine
from flask_jobs.execution.failures import outcome_of_error
from flask_jobs.model import codec
from flask_jobs.model.errors import Fail, InvalidArguments
from flask_jobs.model.runs import Ending, Outcome, RunRecord

_forked_by: Claim | None = None
"""In a process that a job has forked, the claim of that job."""


def execute(claim: Claim) -> Outcome:
    """Run the job to its end. Whatever it does, this returns an outcome."""
    claim.started_at = time.monotonic()
    # An empty context keeps one job's context variables from the next, and a test's from both.
    return contextvars.Context().run(_attempt, claim)


def _attempt(claim: Claim) -> Outcome:
    current_claim.set(claim)
    way_to_wait.set(claim.waiting_for)
    try:
        claim.raise_if_stopped()
        with _app_context(claim.client, claim.run):
            result = _call_in_wrappers(claim) if claim.client.registry.wrappers else _call(claim)
        return claim.conclude(Ending.SUCCEEDED, result=_encode(result))
    except BaseException as error:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt) and is_main_thread:
            raise
        current_claim.set(None)
        return outcome_of_error(claim, error)


def _call_in_wrappers(claim: Claim) -> Any:
    with ExitStack() as stack:
        for wrapper in claim.client.registry.wrappers:
            stack.enter_context(wrapper(Run(claim.client, claim.run)))
        return _call(claim)
    return None  # A wrapper has swallowed the job's exception.


def _call(claim: Claim) -> Any:
    args, kwargs = codec.decode(claim.run.arguments)
    if claim.run.event:
        kwargs = claim.job.parameters.narrow(kwargs)
    try:
        result = claim.job.call(args, kwargs)
        return run_coroutine(result, claim) if inspect.iscoroutine(result) else result
    finally:
        if claim is _forked_by:
            _exit_fork(sys.exception())


def _encode(result: Any) -> str | None:
    try:
        return None if result is None else codec.encode(result, "the result")
    except InvalidArguments as error:
        raise Fail(f"{error} The job did its work, so it is not tried again.") from None


def _app_context(client: Client, run: RunRecord) -> AppContext:
    """A fresh one, in which `url_for` knows the site."""
    context = client.app.app_context()
    if site := run.site or client.settings.base_url:
        url = urlsplit(site)
        context.url_adapter = client.app.url_map.bind(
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


def _after_fork() -> None:
    global _forked_by
    if _forked_by := current_claim.get():
        stop_signals.restore_defaults()  # With the worker's handlers it could not be terminated.


def _exit_fork(error: BaseException | None) -> NoReturn:
    """The job forked and its copy has returned too. That copy must not go on as a worker."""
    code = error.code if isinstance(error, SystemExit) else error
    os._exit(code if isinstance(code, int) else int(code is not None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
