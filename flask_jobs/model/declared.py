"""What is stored in place of the arguments that code or config give a schedule.

Any of them may be a secret, and nothing tells which. A worker has the same code and config, so it
takes the values from its own declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flask_jobs.masking import MASK
from flask_jobs.model import codec

Place = int | str
"""An argument's position or keyword."""


@dataclass(frozen=True)
class Declared:
    """Stands for the argument that a schedule's declaration has in this place."""

    place: Place

    def __str__(self) -> str:
        return MASK


codec.add_type(Declared, "declared", lambda declared: declared.place, Declared)


def arguments(fields: Mapping[str, Any]) -> dict[Place, Any]:
    """The `args` and `kwargs` among a schedule's fields, by place."""
    return {**dict(enumerate(fields.get("args") or ())), **(fields.get("kwargs") or {})}


def places(fields: Mapping[str, Any]) -> list[Place]:
    """Those of the declared arguments that these fields stand for."""
    return [value.place for value in arguments(fields).values() if isinstance(value, Declared)]


def argument_names(schedule: str, fields: Mapping[str, Any]) -> list[str]:
    """What a run's shape and a release call those arguments. No name has a tab or a line break."""
    return [f"{schedule}\t{place!r}" for place in places(fields)]


def without_values(fields: Mapping[str, Any], declaration: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, with a `Declared` for each argument that is as the declaration has it."""
    given = arguments(declaration)

    def stored(place: Place, value: Any) -> Any:
        is_declared = place in given and as_text(value) == as_text(given[place])
        return Declared(place) if is_declared else value

    return _with_each(fields, stored)


def with_values(fields: Mapping[str, Any], declaration: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse. A `Declared` stays if the declaration lacks its place."""
    given = arguments(declaration)
    return _with_each(fields, lambda _, v: given.get(v.place, v) if isinstance(v, Declared) else v)


def as_text(value: object) -> str:
    """The same for equal values. Unlike `==`, it tells 1 from true."""
    return codec.canonical(codec.encode(value, "a schedule"))


def _with_each(fields: Mapping[str, Any], change: Callable[[Place, Any], Any]) -> dict[str, Any]:
    changed = dict(fields)
    if args := fields.get("args"):
        changed["args"] = [change(place, value) for place, value in enumerate(args)]
    if kwargs := fields.get("kwargs"):
        changed["kwargs"] = {name: change(name, value) for name, value in kwargs.items()}
    return changed
