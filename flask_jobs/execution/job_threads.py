"""The threads that a job starts itself, which do not inherit its run or its app context."""

import contextvars
import copy
import functools
import inspect
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import ParamSpec, TypeVar

from flask import current_app, g, has_app_context, has_request_context

from flask_jobs.execution import attempt
from flask_jobs.execution.claim import Claim, current_claim, executing
from flask_jobs.log import logger
from flask_jobs.model.errors import Cancelled

P = ParamSpec("P")
R = TypeVar("R")

_warned_about: set[str] = set()


def carry(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with the caller's context variables and a new app context for each call."""
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_lazy(function) for is_lazy in lazy):
        raise TypeError(f"carry needs a plain function: {function!r} is async or a generator.")
    if not has_app_context():
        return function
    claim, variables, inherited = current_claim.get(), contextvars.copy_context(), dict(vars(g))
    if claim:
        claim.begin_reports()  # Threads that each made their own would lose reports.
    new_context = (
        functools.partial(attempt.app_context, claim) if claim else current_app.app_context
    )

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        given = {name: _for_one_call(name, value) for name, value in inherited.items()}
        with new_context():
            vars(g).update(given)
            try:
                if claim:
                    claim.raise_if_stopped()
                return function(*args, **kwargs)
            except Cancelled:
                if claim:
                    claim.has_skipped_work = True
                raise
            finally:  # The app's teardown must not close what the job is still using.
                for name in [n for n, value in given.items() if g.get(n) is value]:
                    g.pop(name, None)

    @functools.wraps(function)
    def carried(*args: P.args, **kwargs: P.kwargs) -> R:
        return variables.copy().run(call, *args, **kwargs)

    return carried


def _for_one_call(name: str, value: object) -> object:
    """An extension keeps its state in a private namespace on `g`, which `force_locale` changes."""
    return copy.copy(value) if name.startswith("_") and type(value) is SimpleNamespace else value


def claim_for(method: str) -> Claim | None:
    """The caller's claim. With none it is a direct call, unless a job's own thread has made it."""
    if (claim := current_claim.get()) is None and executing and not has_request_context():
        _warn(method)
    return claim


def _warn(method: str) -> None:
    thread = threading.current_thread()
    jobs = {claim.job.name for claim in executing.copy()}
    if thread is not threading.main_thread() and not jobs <= _warned_about:
        _warned_about.update(jobs)
        logger.warning(
            "current_run.%s was called on the thread %s, which has no run, so nothing is stored "
            "and it cannot be cancelled. If %s started that thread, give it "
            "current_run.carry(function) instead of the function.",
            method,
            thread.name,
            " or ".join(sorted(jobs)),
        )
