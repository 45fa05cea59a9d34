"""Flask-Jobs logs to the logger `flask_jobs` and, from warnings up, to where `app.logger` does."""

import logging
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress

from flask import Flask, current_app, has_app_context
from flask.logging import wsgi_errors_stream

apps: weakref.WeakSet[Flask] = weakref.WeakSet()
"""Those that hear of what belongs to no app in particular."""


class Logger(logging.Logger):
    """Stands in front of the logger of its name, whose level, filters and handlers apply.

    `dictConfig` and `fileConfig` by default switch off every logger that exists, as ours does from
    the moment it is imported. They do not know of this one.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._real = logging.getLogger(name)

    def isEnabledFor(self, level: int) -> bool:
        return level > self.manager.disable and level >= self._real.getEffectiveLevel()

    def handle(self, record: logging.LogRecord, app: Flask | None = None) -> None:
        with suppress(Exception):  # A filter that raises must not cost a run its outcome.
            if self._real.filter(record):
                outlet = logging.Logger(self.name)
                outlet.handlers = self._handlers_for(record, app)
                outlet.callHandlers(record)

    def _handlers_for(self, record: logging.LogRecord, app: Flask | None) -> list[logging.Handler]:
        chain = list(_chain(self._real))
        handlers = [handler for each in chain for handler in each.handlers]
        if record.levelno < logging.WARNING or chain[-1] is not logging.root:
            return handlers
        reached = {_destination(h) for h in handlers if record.levelno >= h.level}
        fallback = [] if handlers or not logging.lastResort else [logging.lastResort]
        for handler in (*_app_handlers(record, app), *fallback):
            if record.levelno >= handler.level and _destination(handler) not in reached:
                reached.add(_destination(handler))
                handlers.append(handler)
        return handlers


def _app_handlers(record: logging.LogRecord, app: Flask | None) -> Iterator[logging.Handler]:
    for each in [app] if app else [current_app] if has_app_context() else list(apps):
        # Not `app.logger`, which adds a handler if it is read before the app has set up logging.
        its = logging.getLogger(each.name)
        if record.levelno >= its.getEffectiveLevel():
            yield from (handler for link in _chain(its) for handler in link.handlers)


def _chain(first: logging.Logger) -> Iterator[logging.Logger]:
    yield first
    if first.propagate and first.parent:
        yield from _chain(first.parent)


def _destination(handler: logging.Handler) -> object:
    """The same for two handlers that write to the same file, or to the terminal."""
    stream = getattr(handler, "stream", None)
    if any(stream is console for console in (wsgi_errors_stream, sys.stderr, sys.stdout)):
        return "console"
    return getattr(handler, "baseFilename", handler)


logger = Logger("flask_jobs")
