"""Stores arguments and results as JSON, so that they come back equal and of the same type.

A value that JSON lacks is written as `{"$": tag, "v": data}`. Decoding builds only the types
listed here: nothing is imported or evaluated. A subclass of one of them is stored as that type.
"""

import base64
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.values.hints import is_structured

_SUPPORTED = (
    "JSON values, datetime, date, time, timedelta, UUID, Decimal, bytes, Path, tuples and sets"
)
_TOO_LARGE = (
    "it is over the limit of 1 MiB. Keep the data in a file or table, and pass its name or id"
)
_SIZED = frozenset({str, bytes, list, tuple, set, frozenset, dict})


def _write_clock(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _clock_reader(kind: type[datetime] | type[time]) -> Callable[[Any], Any]:
    def read(data: list[Any]) -> datetime | time:
        text, zone, fold = data
        value = kind.fromisoformat(text).replace(fold=fold)
        return value.replace(tzinfo=ZoneInfo(zone)) if zone else value

    return read


@dataclass(frozen=True)
class RunId:
    """For code below `Run`, which is what it is read back as."""

    id: str


_WRITERS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    datetime: ("datetime", _write_clock),
    time: ("time", _write_clock),
    date: ("date", date.isoformat),
    timedelta: ("timedelta", lambda value: [value.days, value.seconds, value.microseconds]),
    UUID: ("uuid", str),
    Decimal: ("decimal", str),
    bytes: ("bytes", lambda value: base64.b64encode(value).decode()),
    type(Path()): ("path", str),
    RunId: ("run", lambda run: run.id),
}
_COPIERS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: lambda value: dict(value.items()),
    **{kind: kind for kind in (list, tuple, set, frozenset)},
}
"""How to get the plain value of a subclass's instance, whatever its own `__str__` says."""
_PLAIN = {*_COPIERS, *_WRITERS}
_READERS: dict[str, Callable[[Any], Any]] = {
    "datetime": _clock_reader(datetime),
    "time": _clock_reader(time),
    "date": date.fromisoformat,
    "timedelta": lambda data: timedelta(*data),
    "uuid": UUID,
    "decimal": Decimal,
    "bytes": base64.b64decode,
    "path": Path,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
}


def add_type(kind: type, tag: str, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
    """For a type of ours that is defined in a higher layer."""
    _WRITERS[kind], _READERS[tag] = (tag, write), read
    _PLAIN.add(kind)


class _Unstorable(Exception):
    pass


class _Flattener:
    """Turns values into JSON values, giving up as soon as they are sure to be too large."""

    __slots__ = ("_is_lenient", "_size")

    def __init__(self, is_lenient: bool = False) -> None:
        self._size = 0
        self._is_lenient = is_lenient

    def flatten(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is int or kind is bool or value is None:
            return value
        if kind not in _PLAIN:
            kind, value = self._as_base_type(value)
        if kind in _SIZED and (size := self._size + len(value)):
            if size > limits.VALUE_BYTES:
                raise _Unstorable(_TOO_LARGE)
            self._size = size
        if (kind is float and not math.isfinite(value)) or (kind is Decimal and value.is_nan()):
            raise _Unstorable(f"{value!r} is not a finite number")
        if kind is str or kind is float or kind is int:
            return value
        if kind in _WRITERS:
            tag, write = _WRITERS[kind]
            return {"$": tag, "v": write(value)}
        if depth >= limits.NESTING:
            raise _Unstorable(f"it is nested more than {limits.NESTING} deep, or contains itself")
        return self._flatten_container(value, depth + 1)

    def _as_base_type(self, value: Any) -> tuple[type, Any]:
        refusal = f"a value of type {type(value).__name__} cannot be stored"
        base = next((kind for kind in type(value).__mro__ if kind in _PLAIN), None)
        # An enum or a named tuple may have a plain base, but code reads its attributes.
        if is_structured(type(value)) and not (base and self._is_lenient):
            raise _Unstorable(f"{refusal} unless the annotation names that type")
        if base is None:
            raise _Unstorable(f"{refusal}. Use {_SUPPORTED}; for a database row, pass its id")
        plain = _COPIERS[base](value) if base in _COPIERS else value
        if base is dict and plain != value:  # A MultiDict would lose all but its first values.
            raise _Unstorable(f"{refusal}, since it would lose values. Convert it to a dict")
        return base, plain

    def _flatten_container(self, value: Any, depth: int) -> Any:
        kind, flatten = type(value), self.flatten
        if kind is dict:
            pairs = [[flatten(key, depth), flatten(item, depth)] for key, item in value.items()]
            is_json = "$" not in value and all(type(key) is str for key in value)
            return dict(pairs) if is_json else {"$": "dict", "v": pairs}
        items = [flatten(item, depth) for item in value]
        if kind is list:
            return items
        return {"$": kind.__name__, "v": items if kind is tuple else sorted(items, key=repr)}


def _restore(found: dict[str, Any]) -> Any:
    return _READERS[found["$"]](found["v"]) if "$" in found else found


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder(object_hook=_restore).raw_decode


def _dump(flat: Any) -> str:
    try:
        text = _to_json(flat)
        size = len(text.encode())
    except ValueError as error:  # A lone surrogate, or an integer of thousands of digits.
        raise _Unstorable(error) from None
    if size > limits.VALUE_BYTES:
        raise _Unstorable(_TOO_LARGE)
    return text


def is_plain(value: object) -> bool:
    """Whether its type is one that can be stored, whatever it holds."""
    return value is None or not _PLAIN.isdisjoint(type(value).__mro__)


def encode(value: object, what: str, *, lenient: bool = False) -> str:
    """`value` as text; `what` names it in the error if it cannot be stored.

    If `lenient`, a named tuple is stored as a tuple, and an enum of texts or numbers as its value.
    """
    try:
        return _dump(_Flattener(lenient).flatten(value))
    except _Unstorable as error:
        raise InvalidArguments(f"Cannot store {what}: {error}.") from None


def decode(text: str | None) -> Any:
    """The value that `encode` was given, or None for no text."""
    return None if text is None else _from_json(text)[0]


def encode_call(
    job: str, args: Sequence[object], kwargs: Mapping[str, object], names: Sequence[str] = ()
) -> str:
    """A call as text that decodes to `[args, kwargs]`. `names` are the positional parameters."""
    flatten = _Flattener().flatten
    try:
        return _dump([[*map(flatten, args)], flatten(dict(kwargs), -1) if kwargs else {}])
    except _Unstorable as error:
        problem = error
    # Go over the arguments one by one, so that the error names the culprit if there is one.
    for number, value in enumerate(args):
        which = repr(names[number]) if number < len(names) else number + 1
        encode(value, f"argument {which} of {job}")
    for name, value in kwargs.items():
        encode(value, f"argument {name!r} of {job}")
    raise InvalidArguments(f"Cannot store the arguments of {job}: {problem}.")


def canonical(text: str) -> str:
    """Encoded text with its keys in order, so that equal values compare equal."""
    return json.dumps(json.loads(text), sort_keys=True)
