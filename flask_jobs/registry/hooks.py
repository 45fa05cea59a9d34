"""What an app registers beside its jobs: wrappers, enqueue hooks, guards and tracers."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from enum import StrEnum
from inspect import Parameter
from typing import Any, Literal, NamedTuple, Protocol

from flask_jobs.masking import Masker
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values.annotations import read_signature

# What Flask-Jobs asks of a tracing system. `flask_jobs.tracers` has one class for each.

Attributes = dict[str, str | int]


class SpanKind(StrEnum):
    SEND = "send"
    PROCESS = "process"
    STEP = "step"


class Failure(NamedTuple):
    """An error as it may leave the process: masked and, for a sensitive run, without its text."""

    kind: str
    text: str
    traceback: str | None = None


class Span(Protocol):
    def describe(self, attributes: Attributes) -> None: ...

    def fail(self, failure: Failure) -> None: ...


class Tracer(ABC):
    meta_key: str
    """Where a run's `meta` carries the trace that it was enqueued in."""

    @abstractmethod
    def headers(self) -> dict[str, str]:
        """The current trace, as it would go to another service."""

    @abstractmethod
    def entering(
        self, run: RunRecord, headers: dict[str, str], masker: Masker
    ) -> AbstractContextManager[None]:
        """Go on with the trace of these headers, on behalf of this run."""

    @abstractmethod
    def span(
        self, kind: SpanKind, name: str, attributes: Attributes
    ) -> AbstractContextManager[Span]:
        """It must not look at an exception that passes through it."""

    def report(self, text: str, error: BaseException | None) -> None:  # noqa: B027
        """The run that was entered has failed for good."""


class Spans(list[Span]):
    """The same span in every tracer."""

    def describe(self, attributes: Attributes) -> None:
        for span in self:
            span.describe(attributes)

    def fail(self, failure: Failure) -> None:
        for span in self:
            span.fail(failure)


@contextmanager
def spans(
    tracers: Sequence[Tracer], kind: SpanKind, name: str, attributes: Attributes
) -> Iterator[Spans]:
    with ExitStack() as stack:
        yield Spans(stack.enter_context(t.span(kind, name, attributes)) for t in tracers)


def messaging(kind: SpanKind, destination: str) -> Attributes:
    """The attributes that OpenTelemetry's conventions for messaging require."""
    return {
        "messaging.system": "flask_jobs",
        "messaging.operation.name": kind.value,
        "messaging.operation.type": kind.value,
        "messaging.destination.name": destination,
    }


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
