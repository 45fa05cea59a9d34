"""Type hints: evaluating them, telling their kinds apart, and naming the simple ones."""

import dataclasses
import inspect
import operator
import sys
import types
import typing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import Path
from typing import Any
from uuid import UUID

from flask_jobs.compat import loaded

# Evaluates annotations one at a time, since any of them may name what only a type checker sees.

if sys.version_info >= (3, 14):
    from annotationlib import Format


def resolve(written: Any, namespace: dict[str, Any], *, in_part: bool = False) -> Any:
    """The type that an annotation names, or `Any` if that cannot be found.

    If `in_part`, only the undefined names become `Any`, so `NotRequired[Unknown]` stays optional.
    """
    holder = types.SimpleNamespace(__annotations__={"value": written})
    try:
        # As locals too, since a quoted field of a `TypedDict` brings its own globals.
        found = typing.get_type_hints(holder, namespace, {**namespace}, include_extras=True)
        return found["value"]
    except NameError as error:
        if in_part and error.name and error.name not in namespace:
            return resolve(written, namespace | {error.name: Any}, in_part=True)
        return Any
    except (AttributeError, SyntaxError, TypeError):
        return Any


def of_fields(kind: type) -> dict[str, Any]:
    """The type of each field of a dataclass, named tuple or `TypedDict`, inherited ones too."""
    found = dict.fromkeys(getattr(kind, "_fields", ()), Any)  # `namedtuple` annotates none.
    for base in reversed(kind.__mro__):
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        namespace = {**vars(base), **module, base.__name__: base}
        for name, written in _as_written(base).items():
            found[name] = resolve(written, namespace, in_part=True)
    return found


def _as_written(kind: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        return inspect.get_annotations(kind, format=Format.FORWARDREF)
    return inspect.get_annotations(kind)


# Tells apart the classes that need an annotation to be stored, and those that never are.


def is_structured(kind: object) -> bool:
    """Whether it is an enum, a dataclass, a named tuple or a pydantic model, and no row."""
    if not isinstance(kind, type) or is_row(kind):
        return False
    return (
        issubclass(kind, Enum)
        or dataclasses.is_dataclass(kind)
        or is_named_tuple(kind)
        or is_model(kind)
    )


def choices_of(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the hint by itself."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def is_row(kind: type) -> bool:
    """A class that SQLAlchemy maps may be a dataclass or, with SQLModel, a pydantic model."""
    return hasattr(kind, "__mapper__")


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_typed_dict(kind: object) -> bool:
    """Unlike `typing.is_typeddict`, this also knows those of `typing_extensions`."""
    return isinstance(kind, type) and issubclass(kind, dict) and hasattr(kind, "__total__")


def is_model(kind: type) -> bool:
    return issubclass(kind, loaded.classes("pydantic.main", "BaseModel"))


# The types that a release publishes by name, so that a process without its code can read input.

_SIMPLE_TYPES = (str, int, float, bool, bytes, date, datetime, time, timedelta, Decimal, Path, UUID)
_BY_NAME = {kind.__name__: kind for kind in (*_SIMPLE_TYPES, types.NoneType)}


def simple_names_of(hint: Any) -> list[str]:
    """One for each choice of a union. Empty unless all of them are simple."""
    choices = choices_of(hint)
    is_simple = all(choice in _BY_NAME.values() for choice in choices)
    return [choice.__name__ for choice in choices] if is_simple else []


def from_simple_names(names: list[str]) -> Any:
    if not names:
        return Any
    choices: list[Any] = [_BY_NAME[name] for name in names]
    return reduce(operator.or_, choices)
