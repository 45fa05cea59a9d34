"""Spans for Sentry, and one event for each run that fails. It needs the extra `sentry`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import sentry_sdk
from sentry_sdk.scope import (
    add_global_event_processor,
    global_event_processors,
    use_isolation_scope,
)
from sentry_sdk.utils import event_from_exception

from flask_jobs import instrumentation
from flask_jobs.masking import Masker
from flask_jobs.model.errors import JobsError
from flask_jobs.model.failures import pattern_of
from flask_jobs.model.masks import HIDDEN
from flask_jobs.model.runs import RunRecord
from flask_jobs.registry.hooks import Attributes, Failure, Span, SpanKind, Tracer

_OPERATIONS = {
    SpanKind.SEND: "queue.publish",
    SpanKind.PROCESS: "queue.process",
    SpanKind.STEP: "function",
}


class SentryTracer(Tracer):
    meta_key = "_sentry"

    def __init__(self) -> None:
        if int(sentry_sdk.VERSION.partition(".")[0]) < 3:
            raise JobsError('use_sentry() needs a newer SDK. Run: pip install "sentry-sdk>=3"')
        # An attempt has a context of its own, which lacks the tags that the app set at its start.
        self._app_scope = sentry_sdk.get_isolation_scope()
        if _without_our_variables not in global_event_processors:
            add_global_event_processor(_without_our_variables)

    def headers(self) -> dict[str, str]:
        return dict(sentry_sdk.get_current_scope().iter_trace_propagation_headers())

    @contextmanager
    def entering(self, run: RunRecord, headers: dict[str, str], masker: Masker) -> Iterator[None]:
        with use_isolation_scope(self._app_scope.fork()) as scope:
            scope.clear_breadcrumbs()
            scope.set_tags({"job": run.job, "run_id": run.id, "queue": run.queue})
            scope.set_context("run", {"attempt": run.attempt, "schedule": run.schedule})
            scope.add_event_processor(partial(_clean, run, masker))
            sentry_sdk.continue_trace(headers)
            yield

    @contextmanager
    def span(self, kind: SpanKind, name: str, attributes: Attributes) -> Iterator[Span]:
        # Sentry lists work by the name of its top span, so that is the job's.
        name = str(attributes["flask_jobs.job"]) if kind is SpanKind.PROCESS else name
        with sentry_sdk.new_scope():
            span = sentry_sdk.start_span(
                name=name, attributes={"sentry.op": _OPERATIONS[kind], **attributes}
            )
            try:
                yield _Span(span)
            finally:
                span.end()

    def report(self, text: str, error: BaseException | None) -> None:
        if error is not None:
            mechanism = {"type": "flask_jobs", "handled": False}
            sentry_sdk.capture_event(*event_from_exception(error, mechanism=mechanism))
        else:
            fingerprint = ["{{ tags.job }}", pattern_of(text)]
            sentry_sdk.capture_message(text, "error", fingerprint=fingerprint)


class _Span(NamedTuple):
    span: Any

    def describe(self, attributes: Attributes) -> None:
        self.span.set_attributes(attributes)

    def fail(self, failure: Failure) -> None:
        self.span.set_attribute("error.type", failure.kind)
        self.span.status = "error"


def _without_our_variables(event: Any, hint: Any) -> Any:
    instrumentation.drop_our_variables(event)
    return event


def _clean(run: RunRecord, masker: Masker, event: Any, hint: Any) -> Any:
    record = hint.get("log_record")
    if record and record.name == "flask_jobs" and hasattr(record, "run_id"):
        return None  # The logging integration would repeat what `report` sends.
    event["transaction"] = run.job
    if run.sensitive:
        _hide_data(event)
    instrumentation.mask_event(event, masker)
    return event


def _hide_data(event: Any) -> None:
    instrumentation.drop_variables(event)
    for raised in event.get("exception", {}).get("values", ()):
        raised["value"] = HIDDEN
    for part in ("breadcrumbs", "extra"):
        event.pop(part, None)
    if "message" in event:
        event["message"] = HIDDEN
    if logged := event.get("logentry"):  # Without parameters, the data is in the template.
        event["logentry"] = {"message": logged.get("message") if logged.get("params") else HIDDEN}
