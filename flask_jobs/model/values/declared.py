"""What is stored in place of a secret among the arguments that code or config give a schedule.

A worker has the same code and config, so it takes the value from its own declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flask_jobs.masking import MASK
from flask_jobs.model.values import codec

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


def argument_name(schedule: str, place: Place) -> str:
    """What a run's shape and a release call it. No name has a tab or a line break."""
    return f"{schedule}\t{place!r}"


def without_values(fields: Mapping[str, Any], secrets: Mapping[Place, Any]) -> dict[str, Any]:
    """`fields`, with a `Declared` for each argument that is one of these, in its place or moved."""
    texts = {place: as_text(value) for place, value in secrets.items()}
    places_by_text = {text: place for place, text in texts.items()}

    def stored(place: Place, value: Any) -> Any:
        if texts.get(place) == (text := as_text(value)):
            return Declared(place)
        is_moved = isinstance(value, str) and text in places_by_text
        return Declared(places_by_text[text]) if is_moved else value

    return _with_each(fields, stored) if secrets else dict(fields)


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
