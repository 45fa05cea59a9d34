"""Flask-Jobs logs to the logger `flask_jobs` and, from warnings up, to where `app.logger` does."""

import logging
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from flask import Flask, current_app, has_app_context
from flask.logging import wsgi_errors_stream

from flask_jobs import clock, instrumentation
from flask_jobs.masking import MASK, mask
from flask_jobs.model.errors import JobsError
from flask_jobs.model.values.text import where_raised

apps: weakref.WeakSet[Flask] = weakref.WeakSet()
"""Every app that is set up. A record from outside any app context goes to all their loggers."""


class _Subject(NamedTuple):
    """The run that our records are about."""

    get_masker: Callable[[], Callable[[str], str]]
    is_sensitive: bool


_subject: ContextVar[_Subject | None] = ContextVar("flask_jobs.log_subject", default=None)


@contextmanager
def about_run(
    get_masker: Callable[[], Callable[[str], str]], *, is_sensitive: bool
) -> Iterator[None]:
    """Inside, our records show none of a run's secrets.

    If it is sensitive they show no exception's text either, and no event that Sentry captures has
    local variables.
    """
    outer = _subject.get()
    token = _subject.set(_Subject(get_masker, is_sensitive or bool(outer and outer.is_sensitive)))
    try:
        without_variables = instrumentation.editing_sentry_events(instrumentation.drop_variables)
        with without_variables if is_sensitive else nullcontext():
            yield
    finally:
        _subject.reset(token)


class Logger(logging.Logger):
    """A proxy for the real logger of its name, whose level, filters and handlers apply.

    By default `dictConfig` and `fileConfig` disable every existing logger, which would silence
    ours. This one is not registered with `logging`, so they cannot disable it.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._real = logging.getLogger(name)

    def isEnabledFor(self, level: int) -> bool:
        return level > self.manager.disable and level >= self._real.getEffectiveLevel()

    def handle(self, record: logging.LogRecord, app: Flask | None = None) -> None:
        outlet = logging.Logger(self.name)  # Error trackers hook into its `callHandlers`.
        outlet.handlers = [_Delivery(self._real, app)]
        subject = _subject.get()
        with suppress(Exception):  # Logging must never cost a run its outcome.
            masker = subject.get_masker() if subject else mask
            mask_record(record, masker, is_sensitive=bool(subject and subject.is_sensitive))
            if self._real.filter(record):
                with instrumentation.editing_sentry_events(partial(_clean_event, subject, masker)):
                    _call_handlers(outlet, record)


def _clean_event(
    subject: _Subject | None, masker: Callable[[str], str], event: instrumentation.Event
) -> None:
    instrumentation.drop_our_variables(event)
    if subject is None:  # In a worker's own fault, even a driver's frames hold the data of runs.
        instrumentation.drop_variables(event)
    elif subject.is_sensitive:
        event.pop("breadcrumbs", None)
    instrumentation.mask_event(event, masker)


class _HiddenError(Exception):
    """Stands in for the exception that is being handled, while a record that omits it is logged."""


def _call_handlers(outlet: logging.Logger, record: logging.LogRecord) -> None:
    """A handler that fails prints the exception that is being handled too, with no masks."""
    if record.exc_info or sys.exception() is None:
        outlet.callHandlers(record)
        return
    try:
        raise _HiddenError from None
    except _HiddenError:
        outlet.callHandlers(record)


def mask_record(
    record: logging.LogRecord, masker: Callable[[str], str], *, is_sensitive: bool
) -> None:
    """Mask a record in place. A masked exception stays only as text, or it could be written again.

    `msg` and `args` are merged only if they must be, because the app's filters may rely on them.
    """
    if is_sensitive and record.exc_info and record.exc_info[1]:
        record.exc_text, record.exc_info = where_raised(record.exc_info[1]), None
    try:
        line = record.getMessage()
    except Exception:  # Each handler will fail too, and print these two to stderr.
        record.msg, record.args = _masked_part(masker, "", "", (record.msg, record.args))
        raise
    if (masked_line := masker(line)) != line:
        masked = partial(_masked_part, masker, line, masked_line)
        record.args = masked(record.args) if record.args else record.args
        message = masked(record.msg) if not record.args else masker(str(record.msg))
        # In "token=%s" the secret is the argument, and the template must keep its place for it.
        if not record.args or message.count("%") == str(record.msg).count("%"):
            record.msg = message
        if masker(left := record.getMessage()) != left:  # A number cannot be masked in place.
            record.msg, record.args = masked_line, ()
    if record.exc_info and record.exc_info[1]:
        trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if (masked_trace := masker(trace)) != trace:
            record.exc_text, record.exc_info = record.exc_text or masked_trace, None


def _masked_part(masker: Callable[[str], str], line: str, masked_line: str, part: Any) -> Any:
    if isinstance(part, Mapping):
        return {k: _masked_part(masker, line, masked_line, item) for k, item in part.items()}
    if isinstance(part, tuple):
        return tuple(_masked_part(masker, line, masked_line, item) for item in part)
    if isinstance(part, int | float):  # It may be for %d.
        return part
    if (masked := masker(text := str(part))) != text:
        return masked
    is_secret_by_its_place = text in line and text not in masked_line
    return MASK if is_secret_by_its_place else part


class _Delivery(logging.NullHandler):
    """Takes one record to each destination once. If a filter fails, stderr is the last resort."""

    def __init__(self, ours: logging.Logger, app: Flask | None) -> None:
        super().__init__()
        self._ours = ours
        self._app = app
        self._reached: list[logging.Handler] = []
        self._has_failed = False

    def handle(self, record: logging.LogRecord) -> bool:
        own = handlers_of(self._ours)
        for handler in own:
            self._pass_to(handler, record)
        if record.levelno < logging.WARNING:
            return True
        if logging.root in _chain(self._ours):  # An app that turns off `propagate` wants no copies.
            self._pass_to_apps(record, own)
        if not self._reached and (self._has_failed or not own) and logging.lastResort:
            logging.lastResort.handle(record)
        return True

    def _pass_to_apps(self, record: logging.LogRecord, own: list[logging.Handler]) -> None:
        for app_logger in _app_loggers(self._app):
            if not self._accepts(app_logger, record):
                continue
            for handler in handlers_of(app_logger):
                is_reached = _destination(handler) in map(_destination, self._reached)
                if not (handler in own or is_reached):
                    self._pass_to(handler, record)

    def _accepts(self, other: logging.Logger, record: logging.LogRecord) -> bool:
        try:
            return record.levelno >= other.getEffectiveLevel() and bool(other.filter(record))
        except Exception:  # noqa: BLE001  Such as a filter that expects a request.
            self._has_failed = True
            return False

    def _pass_to(self, handler: logging.Handler, record: logging.LogRecord) -> None:
        try:
            if record.levelno >= handler.level:
                handler.handle(record)
                self._reached.append(handler)
        except Exception:  # noqa: BLE001  Likewise.
            self._has_failed = True


def _app_loggers(app: Flask | None) -> list[logging.Logger]:
    if app is None and has_app_context():
        app = current_app
    return [_logger_of(each) for each in ([app] if app else list(apps))]


def _logger_of(app: Flask) -> logging.Logger:
    """Not `app.logger`, which adds a handler if it is read before the app has set up logging."""
    assigned = vars(app).get("logger")
    return assigned if isinstance(assigned, logging.Logger) else logging.getLogger(app.name)


def handlers_of(first: logging.Logger) -> list[logging.Handler]:
    return [handler for link in _chain(first) for handler in link.handlers]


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


LONGEST_BACKOFF = 1.0
_REMIND_AFTER = 60.0


class ErrorLog:
    """Logs a lasting fault once, not on every try."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._since: float | None = None
        self._logged_at = float("-inf")
        self._was_logged = False

    def report(self, error: BaseException | str) -> None:
        now = clock.monotonic()
        self._since = self._since or now
        if now - self._logged_at >= _REMIND_AFTER:
            self._logged_at, self._was_logged = now, True
            unexpected = None if isinstance(error, JobsError | str) else error
            logger.error("%s is held up: %s", self._activity, error, exc_info=unexpected)

    def clear(self) -> None:
        if self._since and self._was_logged:
            seconds = clock.monotonic() - self._since
            logger.warning("%s works again, after %.0f s.", self._activity, seconds)
        self._since, self._was_logged = None, False

    def backoff(self) -> float:
        """How long to wait before trying again: longer as the fault lasts."""
        lasted = clock.monotonic() - self._since if self._since else 0
        return min(0.05 + lasted / 2, LONGEST_BACKOFF)
