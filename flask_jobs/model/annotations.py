"""Stores and rebuilds values by the annotations of a function.

The type always comes from the code, never from the database. pydantic does the rebuilding, and is
loaded only for an annotation that needs it.
"""

import types
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from flask_jobs.model import codec, kinds, plain_data
from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.text import first_line

Call = tuple[list[Any], dict[str, Any]]


class Annotation:
    """The type of one parameter or result. `what` names the value in errors."""

    def __init__(self, hint: Any = Any, namespace: dict[str, Any] | None = None) -> None:
        self._written = hint
        self._namespace = namespace or {}

    @cached_property
    def hint(self) -> Any:
        """Resolved late and by itself: another may name what only a type checker imports."""
        holder = types.SimpleNamespace(__annotations__={"value": self._written})
        try:
            return typing.get_type_hints(holder, self._namespace, include_extras=True)["value"]
        except (NameError, AttributeError, SyntaxError, TypeError):
            return Any

    @cached_property
    def is_structured(self) -> bool:
        """Whether it names, at any depth, a type that is stored as plain data and rebuilt."""
        return _names_structured(self.hint)

    def to_plain(self, value: Any, what: str) -> Any:
        """The value to store. One that would not come back the same is refused."""
        if not self.is_structured:
            is_its_base = isinstance(value, Enum) and self.hint in (str, int)
            return value.value if is_its_base and isinstance(value, self.hint) else value
        try:
            plain = plain_data.to_plain(value)
            problem = plain_data.difference(value, self._rebuild(plain))
        except RecursionError:
            problem = "it contains itself"
        except (ValueError, TypeError) as error:
            problem = first_line(error)
        if problem:
            raise InvalidArguments(f"Cannot store {what}: {problem}.")
        return plain

    def rebuild(self, plain: Any, what: str) -> Any:
        try:
            return self._rebuild(plain) if self.is_structured else plain
        except (ValueError, TypeError) as error:
            problem = first_line(error)
            raise InvalidArguments(f"Cannot rebuild {what}: {problem}.") from None

    def encode(self, value: Any, what: str, *, lenient: bool = False) -> str | None:
        if value is None:
            return None
        return codec.encode(self.to_plain(value, what), what, lenient=lenient)

    def decode(self, text: str | None, what: str) -> Any:
        return self.rebuild(codec.decode(text), what)

    def _rebuild(self, plain: Any) -> Any:
        return None if plain is None else self._convert(plain)  # `item: Item = None` is common.

    @cached_property
    def _convert(self) -> Callable[[Any], Any]:
        return converter(self.hint, arbitrary_types_allowed=True)


class Annotations:
    """Those of one function."""

    def __init__(self, signature: Signature, namespace: dict[str, Any] | None = None) -> None:
        self._parameters = parameters = signature.parameters
        self._by_name = {name: Annotation(_hint(p), namespace) for name, p in parameters.items()}
        self._positional = [n for n, p in parameters.items() if p.kind < p.VAR_POSITIONAL]
        self._starred = {p.kind: name for name, p in parameters.items()}
        returned = signature.return_annotation
        self.result = Annotation(Any if returned is Signature.empty else returned, namespace)

    @cached_property
    def has_structured(self) -> bool:
        return any(annotation.is_structured for annotation in self._by_name.values())

    def of(self, place: int | str) -> tuple[str, Annotation]:
        """The name and annotation of the parameter that takes this position or keyword."""
        if isinstance(place, int):
            further = self._starred.get(Parameter.VAR_POSITIONAL, "value")
            name = self._positional[place] if place < len(self._positional) else further
            return name, self._by_name.get(name, _ANY)
        further = self._starred.get(Parameter.VAR_KEYWORD, "")
        return place, self._by_name.get(place) or self._by_name.get(further, _ANY)

    def to_plain(self, job: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        if self.has_structured or any(isinstance(v, Enum) for v in (*args, *kwargs.values())):
            return self._each(Annotation.to_plain, job, args, kwargs)
        return list(args), dict(kwargs)

    def rebuild(self, job: str, args: list[Any], kwargs: dict[str, Any]) -> Call:
        if self.has_structured:
            return self._each(Annotation.rebuild, job, args, kwargs)
        return args, kwargs

    def _each(
        self,
        change: Callable[[Annotation, Any, str], Any],
        job: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Call:
        def changed(place: int | str, value: Any) -> Any:
            name, annotation = self.of(place)
            return change(annotation, value, f"argument {name!r} of {job}")

        return (
            [changed(place, value) for place, value in enumerate(args)],
            {name: changed(name, value) for name, value in kwargs.items()},
        )


def converter(hint: Any, **config: Any) -> Callable[[Any], Any]:
    """Turns plain data into that type, or raises a `ValueError` that does not quote the data."""
    import pydantic

    # In a list, because a dataclass or a model would refuse the config.
    adapter = pydantic.TypeAdapter(list[hint], config=pydantic.ConfigDict(**config))  # type: ignore[typeddict-item]

    def convert(plain: Any) -> Any:
        try:
            return adapter.validate_python([plain], strict=False, by_name=True)[0]
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(map(_describe, error.errors()[:3]))) from None

    return convert


def _describe(problem: Any) -> str:
    text = problem["msg"].removeprefix("Value error, ").rstrip(".")
    path = ".".join(str(part) for part in problem["loc"][1:] if "[" not in str(part))
    text = text[0].lower() + text[1:] if text[:2].istitle() else text
    return f"{path}: {text}" if path else str(text)


def _hint(parameter: Parameter) -> Any:
    """Without an annotation, the type of the default."""
    if parameter.annotation is not Parameter.empty:
        return parameter.annotation
    default = parameter.default
    is_telling = default is not None and codec.is_plain(default) and isinstance(default, Hashable)
    return type(default) if is_telling or isinstance(default, Enum) else Any


def _names_structured(hint: Any, depth: int = 0) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return any(isinstance(part, Enum) for part in parts)
    if origin is typing.Annotated:
        parts = parts[:1]
    elif isinstance(hint, typing.NewType):
        parts = (hint.__supertype__,)
    elif type(hint).__name__ == "TypeAliasType":  # `type Pet = Cat | Dog`, which may name itself.
        parts = (hint.__value__,)
    return kinds.is_structured(origin or hint) or (
        depth < 10 and any(_names_structured(part, depth + 1) for part in parts)
    )


_ANY = Annotation()
