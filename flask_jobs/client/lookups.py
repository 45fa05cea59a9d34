"""Reading what a caller gives to look a run or a schedule up by."""

from flask_jobs.model import values
from flask_jobs.model.errors import InvalidValue


def key(field: str, given: object) -> str | None:
    """The text to look for, or None if nothing could be stored under it."""
    if given is None:
        return None
    if not isinstance(given, str):
        raise InvalidValue(field, f"{given!r:.60} is not text.")
    text = given.strip()
    return text if text and values.is_name(text) else None
