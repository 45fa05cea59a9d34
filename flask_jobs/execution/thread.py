"""The ordinary executor: it calls the job on the present thread."""

import contextvars
import inspect
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from flask_jobs.client.run import Run
from flask_jobs.execution import attempt, event_loop, tracing
from flask_jobs.execution.claim import Claim
from flask_jobs.model.runs import Outcome


def execute(claim: Claim) -> Outcome:
    """Run the job to its end. Whatever it does, this returns an outcome."""
    if claim.job.is_async:  # In a test, or in an isolated job's process.
        return event_loop.start(claim).result()
    # An empty context keeps one job's context variables from the next, and a test's from both.
    return contextvars.Context().run(_attempt, claim)


def _attempt(claim: Claim) -> Outcome:
    with tracing.attempt(claim) as span:
        return tracing.end(span, _outcome(claim))


def _outcome(claim: Claim) -> Outcome:
    try:
        if attempt.has_reading_to_do(claim):
            attempt.read(claim)
        with attempt.begin(claim):
            result = _call_in_wrappers(claim) if claim.client.catalog.wrappers else _call(claim)
        return attempt.succeeded(claim, result)
    except BaseException as error:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt) and is_main_thread:
            raise
        return attempt.failed(claim, error)


def _call_in_wrappers(claim: Claim) -> Any:
    with ExitStack() as stack:
        for wrapper in claim.client.catalog.wrappers:
            manager = wrapper(Run(claim.client, claim.run))
            if not isinstance(manager, AbstractContextManager):
                manager = event_loop.held_open(manager)
            stack.enter_context(manager)
        return _call(claim)
    return None  # A wrapper has swallowed the job's exception.


def _call(claim: Claim) -> Any:
    try:
        result = attempt.call(claim)
        # A plain decorator over an async function returns its coroutine.
        return event_loop.finish(result, claim) if inspect.iscoroutine(result) else result
    finally:
        attempt.exit_if_forked(claim)
