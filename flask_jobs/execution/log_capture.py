"""Adds the records that a job logs to its run's messages."""

import functools
import logging
from contextlib import suppress
from typing import Any

from flask_jobs.client.details import LOG
from flask_jobs.execution.claim import current_claim
from flask_jobs.model import limits
from flask_jobs.model.text import describe_error, storable


@functools.cache
def capture_logs() -> None:
    """Start capturing, once for the process.

    A handler on the root logger would switch off `logging.basicConfig`, Flask's own handler and
    the fallback to stderr. The record factory sees the same records and changes nothing.
    """
    make_record = logging.getLogRecordFactory()

    def make_and_capture(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        claim = current_claim.get()
        if claim and record.name and record.name.partition(".")[0] != "flask_jobs":
            # A record that cannot be formatted is reported by logging itself.
            with suppress(Exception):
                text = record.getMessage()
                if record.exc_info and record.exc_info[1]:
                    text += "\n" + describe_error(record.exc_info[1])[1].rstrip()
                claim.reports.add(LOG, record.levelname, storable(text, limits.MESSAGE_LENGTH))
        return record

    logging.setLogRecordFactory(make_and_capture)
