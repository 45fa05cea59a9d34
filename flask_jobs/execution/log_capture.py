"""Adds the records that a job logs to its run's messages, as the app's filters leave them."""

import copy
import functools
import logging
from contextlib import suppress

from flask_jobs.client.details import LOG
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.log import handlers_of, mask_record
from flask_jobs.model import limits
from flask_jobs.model.text import describe_error, storable


@functools.cache
def capture_logs() -> None:
    """Start capturing, once for the process.

    A handler on the root logger would switch off `logging.basicConfig`, Flask's own handler and
    the fallback to stderr, and would not learn what the filters of other handlers did.
    """
    call_handlers = logging.Logger.callHandlers

    def call_and_capture(self: logging.Logger, record: logging.LogRecord) -> None:
        claim = current_claim.get()
        if not claim or str(record.name).partition(".")[0] == "flask_jobs":
            return call_handlers(self, record)
        with suppress(Exception):  # A record that cannot be formatted is reported by logging.
            mask_record(record, claim.masker)
        watched = [_Watched(handler) for handler in handlers_of(self)]
        stand_in = logging.Logger(self.name)
        stand_in.handlers, stand_in.manager = list(watched), self.manager
        call_handlers(stand_in, record)
        with suppress(Exception):  # What a filter cannot handle is not stored.
            if filtered := _filtered(copy.copy(record), watched):
                _store(claim, filtered)
        return None

    logging.Logger.callHandlers = call_and_capture  # type: ignore[method-assign]


class _Watched(logging.NullHandler):
    """Notes what a handler's filters said. One that counts records must not be asked twice."""

    def __init__(self, handler: logging.Handler) -> None:
        self.handler, self.level = handler, handler.level
        self.verdict: object = None
        """None unless it was asked, which its level may prevent."""

    def handle(self, record: logging.LogRecord) -> bool:
        verdict: object = self.handler.handle(record)
        # From Python 3.12 on, a filter may return a changed copy, and is then asked again.
        if verdict is record or not isinstance(verdict, logging.LogRecord):
            self.verdict = bool(verdict) or not self.handler.filters
        return True


def _filtered(record: logging.LogRecord, watched: list[_Watched]) -> logging.LogRecord | None:
    verdicts = {each.handler: each.verdict for each in watched}
    is_written = any(verdicts.values())
    for handler in [inner for outer in verdicts for inner in _with_targets(outer)]:
        verdict = verdicts.get(handler)
        verdict = handler.filter(record) if verdict is None else verdict
        if isinstance(verdict, logging.LogRecord):
            record = verdict
        elif not (verdict or (is_written and _only_routes(handler, record))):
            return None
    return record


def _with_targets(handler: logging.Handler) -> list[logging.Handler]:
    """A `QueueHandler` or `MemoryHandler` passes records on to others, later."""
    listeners = getattr(getattr(handler, "listener", None), "handlers", ())
    targets = (*listeners, getattr(handler, "target", None))
    return [handler, *(target for target in targets if isinstance(target, logging.Handler))]


def _only_routes(handler: logging.Handler, record: logging.LogRecord) -> bool:
    """Whether it leaves records of this logger and level to other handlers, whatever they say."""
    return not handler.filter(logging.LogRecord(record.name, record.levelno, "", 0, "", (), None))


def _store(claim: Claim, record: logging.LogRecord) -> None:
    text = record.getMessage()
    if record.exc_text:  # A filter may have changed it.
        text += f"\n{record.exc_text}"
    elif record.exc_info and record.exc_info[1]:
        text += f"\n{describe_error(record.exc_info[1], claim.masker)[1].rstrip()}"
    claim.reports.add(LOG, record.levelname, storable(text, limits.MESSAGE_LENGTH, claim.masker))
