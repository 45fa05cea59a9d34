"""The functions that an app registers beside its jobs: wrappers, enqueue hooks and guards."""

import inspect
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from inspect import Parameter
from typing import Any, Literal, NamedTuple

from flask_jobs.model.annotations import read_signature

Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Wrapper = Callable[[Any], Manager]
"""Takes a `Run`."""
EnqueueHook = Callable[[str, dict[str, Any]], object]
Guard = Callable[[], object]


class Hook(NamedTuple):
    kind: Literal["around_run", "before_enqueue", "admin_guard"]
    function: Callable[..., Any]


_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def as_enqueue_hook(given: Callable[..., Any]) -> EnqueueHook:
    if inspect.iscoroutinefunction(given) or inspect.isgeneratorfunction(given):
        raise TypeError(f"before_enqueue needs a plain def: calling {given!r} would not run it.")
    try:
        read_signature(given).bind("job", {})
    except TypeError:
        raise TypeError(f"before_enqueue needs {given!r} to take (job, meta).") from None
    return given


def as_wrapper(given: Callable[..., Any]) -> Wrapper:
    """Turn what `around_run` is given into something that makes a context manager for a run."""
    if inspect.iscoroutinefunction(given):
        raise TypeError(f"around_run needs {given!r} to yield.")
    make: Callable[..., Any] = given
    if inspect.isgeneratorfunction(given):
        make = contextmanager(given)
    elif inspect.isasyncgenfunction(given):
        make = asynccontextmanager(given)
    takes_run = _takes_run(given)

    def wrap(run: object) -> Manager:
        made = make(run) if takes_run else make()
        if not isinstance(made, AbstractContextManager | AbstractAsyncContextManager):
            raise TypeError(f"around_run needs {given!r} to yield, or to return a context manager.")
        return made

    return wrap


def _takes_run(function: Callable[..., Any]) -> bool:
    """An optional parameter, such as `locale="en"`, is not for the run unless it is called so."""
    first = next(iter(read_signature(function).parameters.values()), None)
    if first is None or first.kind not in _POSITIONAL:
        return False
    return first.default is Parameter.empty or first.name == "run"
