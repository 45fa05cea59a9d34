"""Takes enums, dataclasses, named tuples and pydantic models apart, into values that are stored."""

import dataclasses
from enum import Enum
from typing import Any

from flask_jobs.model.values import codec, hints


def to_plain(value: Any) -> Any:
    """Whatever has fields becomes a dict, so that it survives a change in their order."""
    from pydantic_core import to_jsonable_python

    if hints.is_row(type(value)):
        raise ValueError(f"a {type(value).__name__} is a database row. Pass its id")
    if isinstance(value, Enum):
        return to_plain(value.value)
    if hints.is_structured(type(value)):
        fields = {name: to_plain(item) for name, item in _fields_to_store(value).items()}
        return fields["root"] if getattr(value, "__pydantic_root_model__", False) else fields
    if isinstance(value, dict):
        return {_to_key(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(to_plain, value))
    if isinstance(value, set | frozenset):
        if any(hints.is_structured(type(item)) for item in value):  # A dict cannot be in a set.
            return sorted(map(to_plain, value), key=repr)
        return value
    # Such as a URL or an IP address, in a model.
    return value if codec.is_plain(value) else to_jsonable_python(value)


def difference(given: Any, rebuilt: Any) -> str | None:
    """How `rebuilt` differs from `given`, if it does. A plain value may gain its annotated type."""
    kind = type(given)
    if isinstance(given, Enum) and isinstance(given, str | int) and given == rebuilt:
        return None  # The annotation allows its base type too.
    if (hints.is_structured(kind) or not codec.is_plain(given)) and kind is not type(rebuilt):
        return f"a value of type {kind.__name__} would come back as {type(rebuilt).__name__}"
    if hints.is_structured(kind) and not isinstance(given, Enum):
        stored, again = _fields_to_store(given), _fields(rebuilt)
        for name, item in _fields(given).items():
            if found := difference(item, again.get(name)):
                return found
            is_changed = name not in stored or not _holds_structured(again.get(name))
            if is_changed and item != again.get(name):
                return f"the field {name!r} of {kind.__name__} would come back changed"
        return _hidden_difference(given, rebuilt)
    if isinstance(given, dict) and isinstance(rebuilt, dict):
        return difference([*given.items()], [*rebuilt.items()])
    if isinstance(given, set | frozenset) and _holds_structured(given) and given != rebuilt:
        return "a set would come back changed"
    if isinstance(given, list | tuple) and isinstance(rebuilt, list | tuple):
        return next(filter(None, map(difference, given, rebuilt)), None)
    return None


def _hidden_difference(given: Any, rebuilt: Any) -> str | None:
    """In what is no field: a model's private attributes, or what an `InitVar` has set."""
    fields = _fields(given)
    ours, theirs = (
        getattr(value, "__dict__", {}) | (getattr(value, "__pydantic_private__", None) or {})
        for value in (given, rebuilt)
    )
    private = getattr(given, "__pydantic_private__", None) or {}
    for name in (theirs.keys() | private.keys()) - fields.keys():
        if ours.get(name) != theirs.get(name):
            return f"{name!r} of {type(given).__name__} is not a field, so it would be lost"
    return None


def _holds_structured(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value.items()]
    return hints.is_structured(type(value)) or (
        isinstance(value, list | tuple | set | frozenset) and any(map(_holds_structured, value))
    )


def _to_key(key: Any) -> Any:
    return tuple(map(_to_key, key)) if isinstance(key, tuple) else to_plain(key)


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hints.is_named_tuple(type(value)) else dict(value)


def _fields_to_store(value: Any) -> dict[str, Any]:
    fields = _fields(value)
    if dataclasses.is_dataclass(value):
        return {field.name: fields[field.name] for field in dataclasses.fields(value) if field.init}
    if hints.is_model(type(value)) and not value.__pydantic_root_model__:
        # So that `exclude_unset` gives the job what it would have given the caller.
        for name, field in type(value).model_fields.items():
            if name not in value.model_fields_set and fields[name] == field.default:
                del fields[name]
    return fields
