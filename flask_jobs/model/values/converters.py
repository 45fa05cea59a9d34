"""Has pydantic turn plain data into the type that an annotation names. It is loaded only then."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, NotRequired, Required

from flask_jobs.model.values import hints
from flask_jobs.model.values.text import first_line

_STRICT = "flask_jobs.strict"
"""pydantic does not tell a validator whether it is to be strict, so its context does."""


class UnsupportedType(ValueError):
    """pydantic cannot build values of the type."""


def converter(hint: Any, **config: Any) -> Callable[..., Any]:
    """Turns plain data into that type, or raises a `ValueError` that does not quote the data."""
    import pydantic

    try:
        adapter = _adapter(rewritten(hint), config)
    except UnsupportedType:
        adapter = _adapter(_with_stand_ins(hint, config), config)

    def convert(plain: Any, *, strict: bool = False) -> Any:
        try:
            return adapter.validate_python(
                [plain], strict=strict, by_name=True, context={_STRICT: strict}
            )[0]
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(map(_describe, error.errors()[:3]))) from None

    return convert


def rewritten(hint: Any, rewrite: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """`hint` with each type in it rewritten, and lists where pydantic would give an iterator."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return Annotated[rewritten(parts[0], rewrite), *parts[1:]]
    if not (origin and parts) or origin in (typing.Literal, Callable):
        return rewrite(hint)
    replacements = {types.UnionType: typing.Union, Iterable: list, Collection: list}
    generic: Any = replacements.get(origin, origin)
    parts = tuple(rewritten(part, rewrite) for part in parts)
    return rewrite(generic[parts if len(parts) > 1 else parts[0]])


def _adapter(hint: Any, config: Any) -> Any:
    import pydantic
    from pydantic_core import SchemaError

    try:
        # In a list, because a dataclass or a model would refuse the config.
        listed: Any = types.GenericAlias(list, hint)
        adapter = pydantic.TypeAdapter(listed, config=config)
        adapter.rebuild()  # Raises now if a name is undefined, which pydantic would put off.
    except (pydantic.PydanticUserError, NameError, SchemaError) as error:
        raise UnsupportedType(first_line(error).rstrip(".")) from None
    return adapter


def _with_stand_ins(hint: Any, config: dict[str, Any], outer: tuple[Any, ...] = ()) -> Any:
    """`hint` with its dataclasses, named tuples and `TypedDict`s described to pydantic by us.

    By itself it refuses a class with a field whose type cannot be resolved and, on Python 3.11,
    any `typing.TypedDict`. `outer` are the classes that this hint is a field of.
    """
    from pydantic import PlainValidator, WrapValidator
    from typing_extensions import TypedDict  # The one that pydantic accepts.

    def stand_in(part: Any) -> Any:
        kind = typing.get_origin(part) or part
        if (required := _required_fields(kind)) is None:
            return part
        if part in outer:  # It contains itself, so the next level is described when there is one.
            later = functools.cache(lambda: converter(part, **config))
            return Annotated[Any, PlainValidator(lambda plain: later()(plain))]
        variables = getattr(kind, "__parameters__", ())
        given = dict(zip(variables, typing.get_args(part), strict=False))
        fields = {}
        for name, field in hints.of_fields(kind).items():
            if name in required:
                filled = rewritten(field, lambda t: given.get(t, t) if t in variables else t)
                fields[name] = _with_stand_ins(
                    _marked(filled, required[name]), config, (*outer, part)
                )
        described = typing.cast(Any, TypedDict)(kind.__name__, fields)
        if hints.is_typed_dict(kind):
            return described

        def build(value: Any, read_fields: Callable[[Any], Any], info: Any) -> Any:
            if isinstance(value, kind):
                return value
            if info.context[_STRICT]:
                raise ValueError(f"it is no {kind.__name__}")
            return kind(**read_fields(value))

        return Annotated[described, WrapValidator(build)]

    return rewritten(hint, stand_in)


def _required_fields(kind: Any) -> dict[str, bool] | None:
    """For each field that the class is built from, whether it has to be given."""
    if hints.is_typed_dict(kind):
        return dict.fromkeys(kind.__optional_keys__, False) | dict.fromkeys(
            kind.__required_keys__, True
        )
    if not hints.is_structured(kind):
        return None
    if dataclasses.is_dataclass(kind):
        fields = (field for field in dataclasses.fields(kind) if field.init)
        return {f.name: f.default is f.default_factory is dataclasses.MISSING for f in fields}
    if hints.is_named_tuple(kind):
        return {name: name not in kind._field_defaults for name in kind._fields}
    return None


def _marked(hint: Any, is_required: bool) -> Any:
    """A mark in a quoted annotation is one that the class itself has not seen."""
    is_marked = typing.get_origin(hint) in (Required, NotRequired)
    return hint if is_marked or is_required else NotRequired[hint]


def _describe(problem: Any) -> str:
    text = problem["msg"].removeprefix("Value error, ").rstrip(".")
    path = ".".join(str(part) for part in problem["loc"][1:] if "[" not in str(part))
    text = text[0].lower() + text[1:] if text[:2].istitle() else text
    return f"{path}: {text}" if path else str(text)
