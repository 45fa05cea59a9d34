"""Adds the records that a job logs to its run's messages, as the app's filters leave them."""

import copy
import functools
import logging
import sys
from contextlib import suppress
from weakref import WeakKeyDictionary

from flask_jobs.client.details import LOG
from flask_jobs.compat.logging_hook import Verdict, report_errors_alone, watch_filters
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.execution.log_filters import Verdicts
from flask_jobs.log import handlers_of, mask_record
from flask_jobs.model import limits
from flask_jobs.model.text import describe_error, storable, where_raised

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
            _mask(claim, record)
            _on_their_way[record] = Verdicts(handlers_of(filterer), record.levelno)
        if verdicts := _on_their_way.get(record):
            verdicts.note(filterer, record, verdict)
            if verdicts.are_complete:
                del _on_their_way[record]
                if filtered := verdicts.apply(copy.copy(record)):
                    _store(claim, filtered)


def _is_ours(record: logging.LogRecord) -> bool:
    return str(record.name).partition(".")[0] == "flask_jobs"


def _mask(claim: Claim, record: logging.LogRecord) -> None:
    if claim.run.sensitive and record.exc_info and record.exc_info[1]:
        record.exc_text = where_raised(record.exc_info[1])
    mask_record(record, claim.masker)


def _store(claim: Claim, record: logging.LogRecord) -> None:
    text = record.getMessage()
    if record.exc_text:  # A filter may have changed it.
        text += f"\n{record.exc_text}"
    elif record.exc_info and record.exc_info[1]:
        text += f"\n{describe_error(record.exc_info[1], claim.masker)[1].rstrip()}"
    claim.report(LOG, record.levelname, storable(text, limits.MESSAGE_LENGTH, claim.masker))
