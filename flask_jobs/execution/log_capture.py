"""What a job logs becomes its run's messages."""

import copy
import functools
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from logging.handlers import MemoryHandler, QueueHandler
from weakref import WeakKeyDictionary

from flask_jobs.client.details import LOG
from flask_jobs.compat.logging_hook import (
    Verdict,
    handlers_behind,
    report_errors_alone,
    watch_filters,
)
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.log import handlers_of, mask_record
from flask_jobs.model import limits
from flask_jobs.model.values.text import describe_error, storable

# Works out what the filters of the app's handlers make of one log record.


class Verdicts:
    """A filter may count what it sees, so one that logging has asked is not asked again."""

    def __init__(self, handlers: list[logging.Handler], level: int) -> None:
        self.handlers = [inner for outer in handlers for inner in _with_targets(outer)]
        """After `apply`, without those that have refused the record."""
        self._awaited = {h for h in handlers if level >= h.level and _gives_a_verdict(h)}
        self._passed: dict[logging.Filterer, bool] = {}

    @property
    def are_complete(self) -> bool:
        return not self._awaited

    def note(self, filterer: logging.Filterer, record: logging.LogRecord, verdict: Verdict) -> None:
        if filterer in self._awaited:
            self._awaited.remove(filterer)
            # Anything else is a changed copy, which `apply` must make again from its own.
            if verdict is record or not isinstance(verdict, logging.LogRecord):
                self._passed[filterer] = bool(verdict)

    def apply(self, record: logging.LogRecord) -> logging.LogRecord | None:
        """The record as the filters of all handlers leave it, whatever their levels."""
        refusing, is_wanted = [], False
        for handler in self.handlers:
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
        self.handlers = [handler for handler in self.handlers if handler not in refusing]
        return None if is_dropped else record


def _gives_a_verdict(handler: logging.Handler) -> bool:
    """Whether it has filters, and applies them in logging's own way."""
    is_standard = type(handler).handle is logging.Handler.handle and not _has_own_filter(handler)
    return is_standard and bool(handler.filters)


def _has_own_filter(handler: logging.Handler) -> bool:
    return type(handler).filter is not logging.Handler.filter


def _ask(handler: logging.Handler, record: logging.LogRecord) -> logging.LogRecord | None:
    """Copies of its filters are asked, so that this does not count as a record that they saw."""
    for each in map(copy.copy, [handler] if _has_own_filter(handler) else handler.filters):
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
        yield from handlers_behind(handler)


# Adds the records that a job logs to its run's messages, as the app's filters leave them.

_on_their_way: WeakKeyDictionary[logging.LogRecord, Verdicts] = WeakKeyDictionary()
"""The records that their loggers have passed, and that some handler has yet to filter."""


@functools.cache
def capture_logs() -> None:
    """Start capturing, once for the process."""
    watch_filters(_after_filters)


def _after_filters(filterer: logging.Filterer, record: logging.LogRecord, verdict: Verdict) -> None:
    """Mask a job's record before its first handler, and store it after the last filter."""
    claim = current_claim.get()
    if not claim or _is_ours(record):
        return
    if isinstance(filterer, logging.Handler) and sys.exception():  # Its text may hold a secret.
        report_errors_alone(filterer, applies=lambda: current_claim.get() is not None)
    with suppress(Exception):  # A record that cannot be formatted is reported by logging.
        if isinstance(filterer, logging.Logger) and verdict:
            record = verdict if isinstance(verdict, logging.LogRecord) else record
            mask_record(record, claim.masker, is_sensitive=claim.run.sensitive)
            _on_their_way[record] = Verdicts(handlers_of(filterer), record.levelno)
        if verdicts := _on_their_way.get(record):
            verdicts.note(filterer, record, verdict)
            if verdicts.are_complete:
                del _on_their_way[record]
                if filtered := verdicts.apply(copy.copy(record)):
                    _store(claim, filtered, verdicts.handlers)


def _is_ours(record: logging.LogRecord) -> bool:
    return str(record.name).partition(".")[0] == "flask_jobs"


def _store(claim: Claim, record: logging.LogRecord, handlers: list[logging.Handler]) -> None:
    text = record.getMessage()
    if record.exc_text:  # A filter may have changed it.
        text += f"\n{record.exc_text}"
    elif record.exc_info and record.exc_info[1]:
        text += f"\n{describe_error(record.exc_info[1], claim.masker)[1].rstrip()}"
    writing = [handler for handler in handlers if record.levelno >= handler.level] or handlers
    for formatter in (handler.formatter for handler in writing):
        if formatter and type(formatter) is not logging.Formatter:
            with suppress(Exception):  # Such as one that needs a request.
                text = _redacted_by(formatter, record, text)
    claim.report(LOG, record.levelname, storable(text, limits.MESSAGE_LENGTH, claim.masker))


def _redacted_by(formatter: logging.Formatter, record: logging.LogRecord, text: str) -> str:
    """The formatter's own line if that lacks some of the text, and else the text."""
    only_text = {"msg": text, "args": (), "exc_info": None, "exc_text": None, "stack_info": None}
    line = formatter.format(logging.makeLogRecord(vars(record) | only_text))

    def is_written(part: str) -> bool:
        in_json = (json.dumps(part, ensure_ascii=only)[1:-1] for only in (True, False))
        return any(spelling in line for spelling in (part, *in_json))

    return text if all(map(is_written, text.splitlines())) else line
