"""Takes the data of runs out of Sentry's events, whether or not the app calls `use_sentry`.

Sentry makes events of log records, and adds the local variables of each frame. The frames of a
worker hold the arguments of all its runs. This module does not import the SDK.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from flask_jobs.compat import loaded

Event = dict[str, Any]

_WITH_DATA = ("exception", "threads", "stacktrace", "breadcrumbs", "extra", "logentry", "message")
"""The parts of an event that a job's data can get into."""
_APP_DATA = ("vars", "extra", "data", "params")
"""Beneath these, the keys too come from the app and not from the SDK."""


@contextmanager
def edited_by(edit: Callable[[Event], None]) -> Iterator[None]:
    """Apply `edit` to each event that is captured inside, if the app uses Sentry."""

    def process(event: Event, hint: object) -> Event:
        edit(event)
        return event

    if new_scope := loaded.attribute("sentry_sdk", "new_scope"):
        with new_scope() as scope:
            scope.add_event_processor(process)
            yield
    else:
        yield


def drop_variables(event: Event) -> None:
    _prevent_added_stack(event)
    for frame in _frames(event):
        frame.pop("vars", None)


def drop_our_variables(event: Event) -> None:
    for frame in _frames(event):
        if str(frame.get("module")).startswith("flask_jobs."):
            frame.pop("vars", None)


def mask(event: Event, masker: Callable[[str], str]) -> None:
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
