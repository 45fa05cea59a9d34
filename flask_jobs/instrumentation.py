"""Keeps a worker's queries and the data of runs out of the app's tracing systems.

In OpenTelemetry, each query would be a trace by itself. An app instruments its database drivers
without telling us, so this does not depend on `use_opentelemetry`. It imports nothing that the app
has not.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import chain
from typing import Any

from flask_jobs.compat import loaded

_unsuppressed: ContextVar[Any] = ContextVar("flask_jobs.unsuppressed", default=None)
"""Inside `suppressed`, OpenTelemetry's context as it was before."""


@contextmanager
def suppressed() -> Iterator[None]:
    """No instrumented library makes spans inside. It can also decorate a function."""
    suppress = loaded.attribute("opentelemetry.instrumentation.utils", "suppress_instrumentation")
    with ExitStack() as stack:
        if suppress and _unsuppressed.get() is None:
            from opentelemetry import context

            stack.callback(_unsuppressed.reset, _unsuppressed.set(context.get_current()))
            stack.enter_context(suppress())
        yield


@contextmanager
def resumed() -> Iterator[None]:
    """Undo `suppressed`, for a call to the app's own code."""
    with ExitStack() as stack:
        if (before := _unsuppressed.get()) is not None:
            from opentelemetry import context

            stack.callback(_unsuppressed.reset, _unsuppressed.set(None))
            stack.callback(context.detach, context.attach(before))
        yield


# Takes the data of runs out of Sentry's events, whether or not the app calls `use_sentry`.
#
# Sentry makes events of log records, and adds the local variables of each frame. The frames of a
# worker hold the arguments of all its runs.

Event = dict[str, Any]

_WITH_DATA = ("exception", "threads", "stacktrace", "breadcrumbs", "extra", "logentry", "message")
"""The parts of an event that a job's data can get into."""
_APP_DATA = ("vars", "extra", "data", "params")
"""Beneath these, the keys too come from the app and not from the SDK."""


def editing_sentry_events(edit: Callable[[Event], None]) -> AbstractContextManager[None]:
    """Apply `edit` to each event that is captured inside, if the app uses Sentry."""
    new_scope = loaded.attribute("sentry_sdk", "new_scope")
    return _editing(new_scope, edit) if new_scope else nullcontext()


@contextmanager
def _editing(new_scope: Callable[[], Any], edit: Callable[[Event], None]) -> Iterator[None]:
    def process(event: Event, hint: object) -> Event:
        edit(event)
        return event

    with new_scope() as scope:
        scope.add_event_processor(process)
        yield


def drop_variables(event: Event) -> None:
    _prevent_added_stack(event)
    for frame in _frames(event):
        frame.pop("vars", None)


def drop_our_variables(event: Event) -> None:
    for frame in _frames(event):
        if str(frame.get("module")).startswith("flask_jobs."):
            frame.pop("vars", None)


def mask_event(event: Event, masker: Callable[[str], str]) -> None:
    _prevent_added_stack(event)
    event |= _masked({part: event[part] for part in _WITH_DATA if part in event}, masker)


def _frames(event: Event) -> Iterator[dict[str, Any]]:
    parts = (event.get(part, {}).get("values", ()) for part in ("exception", "threads"))
    for holder in chain([event], *parts):
        yield from holder.get("stacktrace", {}).get("frames", ())


def _prevent_added_stack(event: Event) -> None:
    """Give the event an empty stack, or the SDK adds one later, with all its variables."""
    if not event.keys() & {"exception", "stacktrace", "threads"}:
        event["threads"] = {"values": []}


def _masked(value: Any, masker: Callable[[str], str], *, masks_keys: bool = False) -> Any:
    if isinstance(value, dict):
        masked = {}
        for key, item in value.items():
            shown = masker(str(key)) if masks_keys else key
            masked[shown] = _masked(item, masker, masks_keys=masks_keys or key in _APP_DATA)
        return masked
    if isinstance(value, list | tuple):
        return [_masked(item, masker, masks_keys=masks_keys) for item in value]
    return masker(value) if isinstance(value, str) else value
