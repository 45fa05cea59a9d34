"""Stores and rebuilds values by the annotations of a function.

The type always comes from the code, never from the database. pydantic does the rebuilding, and is
loaded only for an annotation that needs it.
"""

import inspect
import sys
import typing
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from inspect import Parameter, Signature
from typing import Any

from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.values import codec, hints, plain_data
from flask_jobs.model.values.converters import converter
from flask_jobs.model.values.declared import Declared
from flask_jobs.model.values.text import first_line

Call = tuple[list[Any], dict[str, Any]]

_LAZILY: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LAZILY = {"annotation_format": Format.FORWARDREF}


def read_signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> Signature:
    """Use this instead of `inspect.signature`, which evaluates the annotations from Python 3.14.

    They may name a class that is defined later, or that only a type checker imports.
    """
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_LAZILY)


class Annotation:
    """The type of one parameter or result. `what` names the value in errors."""

    def __init__(self, hint: Any = Any, namespace: dict[str, Any] | None = None) -> None:
        self._written = hint
        self._namespace = namespace or {}

    @cached_property
    def hint(self) -> Any:
        """Resolved late and by itself: another may name what only a type checker imports."""
        return self.resolved()

    def resolved(self) -> Any:
        return hints.resolve(self._written, self._namespace)

    @cached_property
    def is_structured(self) -> bool:
        """Whether it names, at any depth, a type that is stored as plain data and rebuilt."""
        return _names_structured(self.hint)

    def to_plain(self, value: Any, what: str, *, may_convert: bool = True) -> Any:
        """The value to store. One that would not come back the same is refused.

        If `may_convert`, plain data may stand for the type that it will be rebuilt as.
        """
        if self.hint is Any:
            return value
        if not self.is_structured:  # The job has asked for no more than a named tuple's base type.
            return codec.decode(codec.encode(value, what, lenient=True))
        try:
            plain = plain_data.to_plain(value)
            rebuilt = self._exact(plain) if plain is not None else None
            problem = plain_data.difference(value, rebuilt)
            if not problem and plain_data.difference(rebuilt, value):
                is_meant_as_it_is = not may_convert or self._fits_as_it_is(value)
                problem = "it would come back as another type" if is_meant_as_it_is else None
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
        plain = self.to_plain(value, what) if value is not None and self.is_structured else value
        if plain is None:
            return None
        return codec.encode(plain, what, lenient=lenient or self.hint is not Any)

    def decode(self, text: str | None, what: str) -> Any:
        return self.rebuild(codec.decode(text), what)

    def _rebuild(self, plain: Any) -> Any:
        if plain is None:  # `item: Item = None` is common.
            return None
        with suppress(ValueError):
            return self._exact(plain)
        return self._tolerant(plain)  # The code may have dropped a field since.

    def _fits_as_it_is(self, value: Any) -> bool:
        try:
            self._exact(value, strict=True)
        except ValueError:
            return False
        return True

    @cached_property
    def _exact(self) -> Callable[..., Any]:
        return converter(self.hint, arbitrary_types_allowed=True, extra="forbid")

    @cached_property
    def _tolerant(self) -> Callable[..., Any]:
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

    def simple_types(self) -> dict[str, list[str]]:
        """For each parameter whose type any process can know, the names of that type's choices."""
        # Not `hint`, which is remembered: a class that it names may be yet to be defined.
        names = {name: hints.simple_names_of(a.resolved()) for name, a in self._by_name.items()}
        return {name: found for name, found in names.items() if found}

    def of(self, place: int | str) -> tuple[str, Annotation]:
        """The name and annotation of the parameter that takes this position or keyword."""
        if isinstance(place, int):
            further = self._starred.get(Parameter.VAR_POSITIONAL, "value")
            name = self._positional[place] if place < len(self._positional) else further
            return name, self._by_name.get(name, _ANY)
        further = self._starred.get(Parameter.VAR_KEYWORD, "")
        return place, self._by_name.get(place) or self._by_name.get(further, _ANY)

    def to_plain(self, job: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        # Behind a wrapper, a parameter that is left out may be one that it puts in front.
        left_out = [self._parameters[name] for name in self._positional[len(args) :]]
        if not (args and any(p.default is ... and p.name not in kwargs for p in left_out)):
            return self._each(Annotation.to_plain, job, args, kwargs)
        try:
            exact = self._each(partial(Annotation.to_plain, may_convert=False), job, args, {})
        except InvalidArguments as error:
            raise InvalidArguments(
                f"{error} Behind its decorator, pass that one by name."
            ) from None
        return exact[0], self._each(Annotation.to_plain, job, (), kwargs)[1]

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
            if isinstance(value, Declared):
                return value
            return change(annotation, value, f"argument {name!r} of {job}")

        return (
            [changed(place, value) for place, value in enumerate(args)],
            {name: changed(name, value) for name, value in kwargs.items()},
        )


def result_of(function: Callable[..., Any]) -> Annotation:
    """The annotation of what a function, a partial, a job, a class or an instance returns."""
    if inspect.isfunction(function) and (known := _results.get(function)):
        return known
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if isinstance(function, type):
        return Annotation(function)
    method = function if inspect.isroutine(function) else function.__call__
    function = getattr(method, "__func__", function)
    if not inspect.isfunction(function):
        return _ANY
    if function not in _results:
        result = Annotations(read_signature(function), function.__globals__).result
        # Only the type is kept: a forward reference would keep its function alive.
        _results[function] = Annotation(result.hint)
    return _results[function]


def _hint(parameter: Parameter) -> Any:
    """Without an annotation, the type of the default."""
    if parameter.annotation is not Parameter.empty:
        return parameter.annotation
    default = parameter.default
    is_telling = default is not None and codec.is_plain(default) and isinstance(default, Hashable)
    return type(default) if is_telling or isinstance(default, Enum) else Any


def _names_structured(hint: Any, outer: tuple[Any, ...] = ()) -> bool:
    """`outer` are the hints that this one is inside, since a type may name itself."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    kind = origin or hint
    if origin is typing.Literal:
        return any(isinstance(part, Enum) for part in parts)
    if origin is typing.Annotated:
        parts = parts[:1]
    elif hints.is_typed_dict(kind) and kind not in outer:
        parts += tuple(hints.of_fields(kind).values())
    elif isinstance(hint, typing.NewType):
        parts = (hint.__supertype__,)
    elif type(kind).__name__ == "TypeAliasType" and kind not in outer:  # `type Pet = Cat | Dog`
        with suppress(NameError):  # Its value is evaluated only now.
            parts += (kind.__value__,)
    return hints.is_structured(kind) or any(_names_structured(p, (*outer, kind)) for p in parts)


_ANY = Annotation()
_results: weakref.WeakKeyDictionary[object, Annotation] = weakref.WeakKeyDictionary()
