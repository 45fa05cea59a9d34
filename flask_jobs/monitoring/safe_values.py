"""Any value as JSON values, with whatever looks like a secret masked."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from typing import Any

from flask_jobs.model.runs import to_datetime
from flask_jobs.secrets import MASK, mask
from flask_jobs.timing import format_duration

_SECRET_NAME = re.compile(
    r"passw|passphrase|pwd|secret|token|credential|authori[sz]ation|cookie"
    r"|(api|private|access|signing|encryption)[\W_]?key",
    re.IGNORECASE,
)
# A password may hold an unquoted "@" or "/", but a port with a path after it is no password.
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:\[]*):(?:[^/\s]+|(?!\d+\b|/)[^\s@]{1,200})@")
_NAMED_PASSWORD = re.compile(r"([?&;](?:password|passwd|pwd)=)[^\s&;'\"]+", re.IGNORECASE)


def iso(seconds: float | None) -> str | None:
    """A stored time as it is shown."""
    return None if seconds is None else to_datetime(seconds).isoformat()


def plain(value: Any, *, is_own: bool = False) -> Any:
    """`value` as JSON values, with whatever looks like a secret masked.

    In what Flask-Jobs itself has put together, numbers and keys need no mask, and code reads them.
    """
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return masked_text(str(value))
    if isinstance(value, int | float):
        return masked if not is_own and (masked := mask(str(value))) != str(value) else value
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, is_own=is_own) for item in in_order(value)]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        if is_own:
            return {str(k): plain(item, is_own=True) for k, item in value.items()}
        return {str(plain(k)): under_name(str(k), item) for k, item in value.items()}
    if isinstance(value, timedelta) and timedelta() <= value < timedelta(days=36_500):
        return format_duration(value)
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return masked_text(str(value))


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set's own order differs from one process to the next."""
    return sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)


def masked_text(text: str) -> str:
    text = mask(text)
    text = _URL_PASSWORD.sub(rf"\1:{MASK}@", text) if "://" in text else text
    return _NAMED_PASSWORD.sub(rf"\1{MASK}", text) if "=" in text else text


def under_name(name: str, value: Any) -> Any:
    return MASK if _SECRET_NAME.search(name) else plain(value)


def own_fields(source: object, *fields: str) -> dict[str, Any]:
    """Fields that hold no data of a job's."""
    return {name: plain(getattr(source, name), is_own=True) for name in fields}
