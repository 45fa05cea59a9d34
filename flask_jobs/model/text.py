"""Turns what a job wrote or raised into text that is safe to store."""

import traceback
from types import TracebackType
from typing import Any

from flask_jobs.model import codec, limits
from flask_jobs.model.errors import InvalidArguments
from flask_jobs.secrets.masking import mask


def storable(text: str, limit: int) -> str:
    """`text` without secrets or characters that a database refuses, cut in the middle if long."""
    text = mask(text)
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters cut …] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def describe_error(error: BaseException) -> tuple[str, str]:
    """An exception's summary and its traceback, which never includes locals."""
    frames = error.__traceback__
    while frames and frames.tb_next and _is_plumbing(frames):
        frames = frames.tb_next
    try:
        details = traceback.TracebackException(type(error), error, frames)
        message, lines = str(details), list(details.format())
    except Exception:  # noqa: BLE001  An exception's own attributes can raise.
        message, lines = "", [*traceback.format_tb(frames), type(error).__name__]
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return storable(summary, limits.ERROR_LENGTH), storable("".join(lines), limits.TRACEBACK_LENGTH)


def _is_plumbing(frames: TracebackType) -> bool:
    """Whether this is one of the frames between a worker's thread and the job."""
    return str(frames.tb_frame.f_globals.get("__name__")).startswith(("flask_jobs.", "asyncio."))


def storable_data(data: dict[str, Any], what: str) -> str:
    """A typed message's data, encoded, without secrets."""
    encoded = codec.encode(data, what)
    if len(encoded) > limits.MESSAGE_LENGTH:
        raise InvalidArguments(
            f"Cannot store {what}: {len(encoded):,} characters is over the limit of "
            f"{limits.MESSAGE_LENGTH:,}."
        )
    return encoded if mask(encoded) == encoded else codec.encode(_masked(data), what)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_masked(key): _masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(map(_masked, value))
    return masked if (masked := mask(str(value))) != str(value) else value


def first_line(error: object) -> str:
    """A driver's error without the statement and hints that follow it."""
    return str(error).strip().partition("\n")[0]
