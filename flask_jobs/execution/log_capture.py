"""Adds the records that a job logs to its run's messages, as the app's filters leave them."""

import copy
import functools
import logging
import sys
from contextlib import suppress

from flask_jobs.client.details import LOG
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.execution.log_filters import Verdicts
from flask_jobs.log import handlers_of, mask_record
from flask_jobs.model import limits
from flask_jobs.model.text import describe_error, storable, where_raised


@functools.cache
def capture_logs() -> None:
    """Start capturing, once for the process.

    A handler on the root logger would switch off `logging.basicConfig`, Flask's own handler and
    the fallback to stderr, and would not learn what the filters of other handlers did.
    """
    call_handlers, handle_error = logging.Logger.callHandlers, logging.Handler.handleError

    def call_and_capture(self: logging.Logger, record: logging.LogRecord) -> None:
        claim = current_claim.get()
        if not claim or _is_ours(record):
            return call_handlers(self, record)
        with suppress(Exception):  # A record that cannot be formatted is reported by logging.
            if claim.run.sensitive and record.exc_info and record.exc_info[1]:
                record.exc_text = where_raised(record.exc_info[1])
            mask_record(record, claim.masker)
        verdicts = Verdicts(handlers_of(self))
        stand_in = logging.Logger(self.name)
        stand_in.handlers, stand_in.manager = verdicts.watching(), self.manager
        call_handlers(stand_in, record)
        with suppress(Exception):
            if filtered := verdicts.apply(copy.copy(record)):
                _store(claim, filtered)
        return None

    def handle_error_alone(self: logging.Handler, record: logging.LogRecord) -> None:
        """Print a handler's own error without the job's, which is chained to it and not masked."""
        if (current_claim.get() or _is_ours(record)) and (error := sys.exception()):
            error.__cause__ = error.__context__ = None
        handle_error(self, record)

    logging.Logger.callHandlers = call_and_capture  # type: ignore[method-assign]
    logging.Handler.handleError = handle_error_alone  # type: ignore[method-assign]


def _is_ours(record: logging.LogRecord) -> bool:
    return str(record.name).partition(".")[0] == "flask_jobs"


def _store(claim: Claim, record: logging.LogRecord) -> None:
    text = record.getMessage()
    if record.exc_text:  # A filter may have changed it.
        text += f"\n{record.exc_text}"
    elif record.exc_info and record.exc_info[1]:
        text += f"\n{describe_error(record.exc_info[1], claim.masker)[1].rstrip()}"
    claim.reports.add(LOG, record.levelname, storable(text, limits.MESSAGE_LENGTH, claim.masker))
