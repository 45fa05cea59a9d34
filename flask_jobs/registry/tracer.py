"""What Flask-Jobs asks of a tracing system. `flask_jobs.tracers` has one class for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import StrEnum
from typing import NamedTuple, Protocol

from flask_jobs.masking import Masker
from flask_jobs.model.runs import RunRecord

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
