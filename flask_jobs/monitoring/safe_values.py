"""Any value as JSON values, with its secrets masked. What is stored stays as it is."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time, timedelta
from typing import Any

from flask_jobs.masking import MASK, is_secret, mask, places
from flask_jobs.model.runs import to_datetime
from flask_jobs.timing import format_duration


def iso(seconds: float | None) -> str | None:
    """A stored time as it is shown."""
    return None if seconds is None else to_datetime(seconds).isoformat()


def plain(value: Any, masker: Callable[[str], str] = mask, name: str = "") -> Any:
    """A job's data or any text, with its secrets masked. `name` is its parameter's or key's."""
    if is_secret(name, value):
        return MASK
    if isinstance(value, Mapping):
        return {str(plain(k, masker)): plain(item, masker, str(k)) for k, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = in_order(value)
        return [plain(i, masker, n) for i, n in zip(items, places.names_in(items), strict=True)]
    shown = own(value)
    if shown is None or isinstance(shown, bool):
        return shown
    masked = masker(str(shown))
    return shown if masked == str(shown) else masked  # A number with no secret stays a number.


def own(value: Any) -> Any:
    """For what Flask-Jobs itself has put together, such as names and times. Nothing is masked."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(own, in_order(value)))
    if isinstance(value, Mapping):
        return {str(key): own(item) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta) and timedelta() <= value < timedelta(days=36_500):
        return format_duration(value)
    return f"({len(value):,} bytes)" if isinstance(value, bytes) else str(value)


def own_fields(source: object, *fields: str) -> dict[str, Any]:
    return {name: own(getattr(source, name)) for name in fields}


def digest(shown: object) -> str:
    """A version of what a page shows. Give it no secret, which could be guessed from this."""
    return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set's own order differs from one process to the next."""
    return sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)
