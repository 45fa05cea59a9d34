"""Tells apart the classes that need an annotation to be stored, and those that never are."""

import dataclasses
import types
import typing
from enum import Enum
from typing import Any

from flask_jobs.compat import loaded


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
