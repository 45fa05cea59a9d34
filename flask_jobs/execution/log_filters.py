"""Works out what the filters of the app's handlers make of one log record."""

import copy
import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from logging.handlers import MemoryHandler, QueueHandler, QueueListener


class Verdicts:
    """A filter may count what it sees, so one that logging has asked is not asked again."""

    def __init__(self, handlers: list[logging.Handler]) -> None:
        self._handlers = handlers
        self._passed: dict[logging.Handler, bool] = {}

    def watching(self) -> list[logging.Handler]:
        """The handlers, each of which now notes whether its filters let the record pass."""
        return [_Watched(handler, self._passed) for handler in self._handlers]

    def apply(self, record: logging.LogRecord) -> logging.LogRecord | None:
        """The record as the filters of all handlers leave it, whatever their levels."""
        refusing, is_wanted = [], False
        for handler in [inner for outer in self._handlers for inner in _with_targets(outer)]:
            if (passed := self._passed.get(handler)) is None:
                changed = _ask(handler, record)
                passed, record = bool(changed), changed or record
            if not passed:
                refusing.append(handler)
            elif not isinstance(handler, QueueHandler | MemoryHandler):
                is_wanted = True
        # A filter that also refuses a blank record goes by logger or level, not by content. It is
        # not hiding anything, so the record is kept if another handler wants it.
        blank = logging.LogRecord(record.name, record.levelno, "", 0, "", (), None)
        is_dropped = refusing and (not is_wanted or any(_ask(h, blank) for h in refusing))
        return None if is_dropped else record


class _Watched(logging.NullHandler):
    def __init__(self, handler: logging.Handler, passed: dict[logging.Handler, bool]) -> None:
        self.level, self._handler, self._passed = handler.level, handler, passed

    def handle(self, record: logging.LogRecord) -> bool:
        verdict: object = self._handler.handle(record)
        # Anything else is a changed copy of the record, or a subclass that does not say.
        if verdict is record or isinstance(verdict, bool):
            self._passed[self._handler] = bool(verdict)
        return True


def _ask(handler: logging.Handler, record: logging.LogRecord) -> logging.LogRecord | None:
    """Copies of its filters are asked, so that this does not count as a record that they saw."""
    for each in map(copy.copy, handler.filters):
        with suppress(Exception):  # Such as one that needs a request.
            verdict = getattr(each, "filter", each)(record)  # type: ignore[operator]
            if not verdict:
                return None
            record = verdict if isinstance(verdict, logging.LogRecord) else record
    return record


def _with_targets(handler: logging.Handler) -> Iterator[logging.Handler]:
    """A `QueueHandler` or `MemoryHandler` passes records on to others, later."""
    yield handler
    if isinstance(handler, MemoryHandler) and handler.target:
        yield handler.target
    if isinstance(handler, QueueHandler):
        # Nothing leads from a queue to its listener, but the listener's thread has both.
        for thread in threading.enumerate():
            listener = getattr(getattr(thread, "_target", None), "__self__", None)
            if isinstance(listener, QueueListener) and listener.queue is handler.queue:
                yield from listener.handlers
