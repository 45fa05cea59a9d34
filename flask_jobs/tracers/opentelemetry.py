"""Spans for OpenTelemetry. It needs the extra `otel`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opentelemetry import context, propagate, trace

from flask_jobs.masking import Masker
from flask_jobs.model.runs import RunRecord
from flask_jobs.registry.hooks import Attributes, Failure, Span, SpanKind, Tracer

_KINDS = {
    SpanKind.SEND: trace.SpanKind.PRODUCER,
    SpanKind.PROCESS: trace.SpanKind.CONSUMER,
    SpanKind.STEP: trace.SpanKind.INTERNAL,
}


class OpenTelemetryTracer(Tracer):
    meta_key = "_otel"

    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("flask_jobs", tracer_provider=provider)

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return headers

    @contextmanager
    def entering(self, run: RunRecord, headers: dict[str, str], masker: Masker) -> Iterator[None]:
        token = context.attach(propagate.extract(headers))
        try:
            yield
        finally:
            context.detach(token)

    @contextmanager
    def span(self, kind: SpanKind, name: str, attributes: Attributes) -> Iterator[Span]:
        # By the conventions a consumer's span links to the producer's, also if that is its parent.
        producer = trace.get_current_span().get_span_context()
        with self._tracer.start_as_current_span(
            name,
            kind=_KINDS[kind],
            attributes=attributes,
            links=[trace.Link(producer)] if kind is SpanKind.PROCESS and producer.is_valid else [],
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            yield _Span(span)


class _Span(NamedTuple):
    span: trace.Span

    def describe(self, attributes: Attributes) -> None:
        self.span.set_attributes(attributes)

    def fail(self, failure: Failure) -> None:
        self.span.set_attribute("error.type", failure.kind)
        self.span.set_status(trace.StatusCode.ERROR, failure.text)
        parts = zip(("type", "message", "stacktrace"), failure, strict=True)
        self.span.add_event("exception", {f"exception.{key}": text for key, text in parts if text})
