"""Evaluates annotations one at a time, since any of them may name what only a type checker sees."""

import inspect
import sys
import types
import typing
from typing import Any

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
