"""Turns what a job wrote or raised into text that is safe to store."""

import traceback
from collections.abc import Callable
from types import TracebackType

from flask_jobs.compat import stack
from flask_jobs.masking import mask
from flask_jobs.model import limits


def storable(text: str, limit: int, masker: Callable[[str], str] = mask) -> str:
    """`text` without secrets or characters that a database refuses, cut in the middle if long."""
    text = masker(text)
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters cut …] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def describe_error(error: BaseException, masker: Callable[[str], str] = mask) -> tuple[str, str]:
    """An exception's summary and its traceback, which never includes locals."""
    frames = _own_frames(error)
    try:
        details = traceback.TracebackException(type(error), error, frames)
        message, lines = str(details), list(details.format())
    except Exception:  # noqa: BLE001  An exception's own attributes can raise.
        message, lines = "", [*traceback.format_tb(frames), type(error).__name__]
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return (
        storable(summary, limits.ERROR_LENGTH, masker),
        storable("".join(lines), limits.TRACEBACK_LENGTH, masker),
    )


def where_raised(error: BaseException) -> str:
    """A traceback with the exception's class and without its text, which may hold a job's data."""
    lines = ["Traceback (most recent call last):\n", *traceback.format_tb(_own_frames(error))]
    return storable("".join([*lines, type(error).__name__]), limits.TRACEBACK_LENGTH)


def _own_frames(error: BaseException) -> TracebackType | None:
    """Without the frames between a worker's thread and the job."""
    return stack.skip_outer(error.__traceback__, "flask_jobs", "asyncio")


def first_line(error: object) -> str:
    """A driver's error without the statement and hints that follow it."""
    return str(error).strip().partition("\n")[0]
