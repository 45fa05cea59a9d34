"""Turns what `around_run` is given into something that makes a context manager for a run."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from inspect import Parameter
from typing import Any

Wrapper = Callable[[Any], AbstractContextManager[Any]]
"""Takes a `Run`."""

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def as_wrapper(given: Callable[..., Any]) -> Wrapper:
    inner = inspect.unwrap(given)
    if inspect.isasyncgenfunction(inner) or inspect.iscoroutinefunction(inner):
        raise TypeError(
            f"around_run cannot use {given!r}, which is async. A plain def wraps async jobs too."
        )
    make = contextmanager(given) if inspect.isgeneratorfunction(given) else given
    takes_run = _takes_run(given)

    def wrap(run: object) -> AbstractContextManager[Any]:
        made = make(run) if takes_run else make()
        if not isinstance(made, AbstractContextManager):
            raise TypeError(f"around_run needs {given!r} to yield, or to return a context manager.")
        return made

    return wrap


def _takes_run(function: Callable[..., Any]) -> bool:
    """An optional parameter, such as `locale="en"`, is not for the run unless it is called so."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.kind not in _POSITIONAL:
        return False
    return first.default is Parameter.empty or first.name == "run"
