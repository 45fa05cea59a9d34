"""The one attribute of the standard library that we replace: `logging.Filterer.filter`.

A job's lines are stored as the app's filters leave them, and logging has no hook after its
filters. A record factory runs before them. A logger's filter sees no record of the loggers beneath
it. A handler on the root logger sees no other handler's verdict, misses loggers that do not
propagate, and switches off `basicConfig` and Flask's own handler.

`filter` has returned by the time a handler emits. So a handler that finds the caller by its place
on the stack, as loguru's `InterceptHandler` does, meets no frame of ours.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from logging.handlers import QueueHandler, QueueListener

Verdict = bool | logging.LogRecord
"""Whether a record has passed. From Python 3.12 on, a yes is the record or its replacement."""


def watch_filters(watcher: Callable[[logging.Filterer, logging.LogRecord, Verdict], None]) -> None:
    """Call `watcher` whenever a logger or handler has applied its filters to a record."""
    original = logging.Filterer.filter

    def filter(self: logging.Filterer, record: logging.LogRecord) -> Verdict:
        verdict = original(self, record)
        watcher(self, record, verdict)
        return verdict

    logging.Filterer.filter = filter  # type: ignore[assignment,method-assign]


def report_errors_alone(handler: logging.Handler, applies: Callable[[], bool]) -> None:
    """Keep this one handler, if it fails, from printing the exception that its caller is handling.

    Python chains that exception to the handler's own, and prints both to stderr. Only `handleError`
    comes in between, and it is there for handlers to override.
    """
    if "handleError" in vars(handler):
        return

    def handle_error(record: logging.LogRecord) -> None:
        if applies() and (error := sys.exception()):
            error.__cause__ = error.__context__ = None
        type(handler).handleError(handler, record)

    handler.handleError = handle_error  # type: ignore[method-assign]


def handlers_behind(handler: QueueHandler) -> Iterator[logging.Handler]:
    """Nothing public leads from a queue to its listener, but the listener's thread has both."""
    for thread in threading.enumerate():
        listener = getattr(getattr(thread, "_target", None), "__self__", None)
        if isinstance(listener, QueueListener) and listener.queue is handler.queue:
            yield from listener.handlers
