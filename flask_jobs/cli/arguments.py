"""Turns the words of a command line into a job's arguments, by its annotations."""

import base64
import json
import types
import typing
from collections import abc
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from inspect import Parameter
from pathlib import Path
from typing import Any
from uuid import UUID

import click

from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.registry.definition import Definition
from flask_jobs.timing import parse_duration, parse_time_of_day

from_json_option = click.option(
    "--from-json", is_flag=True, help="Read each value as JSON, whatever the annotations say."
)

_SCALARS: dict[object, tuple[validators.Parser, str]] = {
    int: (int, "a whole number"),
    float: (float, "a number, such as 1.5"),
    Decimal: (Decimal, "a number, such as 1.5"),
    bool: (validators.flag, "true or false"),
    date: (date.fromisoformat, "a date, such as 2030-01-31"),
    datetime: (datetime.fromisoformat, "a date and time, such as 2030-01-31T09:00Z"),
    time: (parse_time_of_day, "a time of day, such as 02:30"),
    timedelta: (parse_duration, "a duration, such as 90s"),
    UUID: (UUID, "a UUID"),
    bytes: (lambda text: base64.b64decode(text, validate=True), "bytes in Base64"),
}
_UNIONS = (typing.Union, types.UnionType)
_COLLECTIONS: dict[object, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys([abc.Sequence, abc.Collection, abc.Iterable], list),
}


def read_call(
    job: Definition, words: Sequence[str], *, from_json: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments that `VALUE` and `NAME=VALUE` words stand for."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and name.isidentifier()):
            args.append(read_value(job, _positional(job, len(args)), word, from_json=from_json))
        elif name in kwargs:
            raise InvalidValue(name, "it is given twice.")
        else:
            kwargs[name] = read_value(job, _keyword(job, name), text, from_json=from_json)
    return args, kwargs


def read_message(consumer: Definition | None, text: str, *, from_json: bool) -> Any:
    parameter = _positional(consumer, 0) if consumer else None
    return read_value(consumer, parameter, text, from_json=from_json)


def read_value(
    job: Definition | None, parameter: Parameter | None, text: str, *, from_json: bool
) -> Any:
    kind = _annotation(job, parameter) if job and parameter else Any
    field = parameter.name if parameter else "value"
    return validators.parse_value(
        field, text, _json if from_json else lambda _: _convert(kind, text)
    )


def _positional(job: Definition, index: int) -> Parameter | None:
    parameters = job.parameters.signature.parameters
    if index < len(job.parameters.positional):
        return parameters[job.parameters.positional[index]]
    return next((p for p in parameters.values() if p.kind is Parameter.VAR_POSITIONAL), None)


def _keyword(job: Definition, name: str) -> Parameter:
    parameters = job.parameters.signature.parameters
    if job.parameters.names(name):
        return parameters[name]
    for parameter in parameters.values():
        if parameter.kind is Parameter.VAR_KEYWORD:
            return parameter
    hint = did_you_mean(name, parameters) or " Write a value that has an = in it as NAME=VALUE."
    raise InvalidValue(name, f"{job.name}({', '.join(parameters)}) has no such keyword.{hint}")


def _annotation(job: Definition, parameter: Parameter) -> Any:
    if parameter.annotation is Parameter.empty:
        return type(parameter.default) if type(parameter.default) in (str, *_SCALARS) else Any
    # One at a time, since another may name something that is imported only for type checkers.
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    namespace: Any = job.module_globals
    try:
        return typing.get_type_hints(holder, namespace or {})["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _convert(kind: Any, text: str) -> Any:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is str or kind is Path:
        return kind(text)
    if isinstance(kind, typing.NewType):
        return _convert(kind.__supertype__, text)
    if origin in _UNIONS:
        return _first_that_fits(parts, text)
    if origin is typing.Literal:
        return _one_of(parts, text)
    if origin in _COLLECTIONS:
        return _collection(origin, parts, text)
    if origin in (dict, abc.Mapping) or typing.is_typeddict(kind):
        item = parts[1] if parts else Any
        key = parts[0] if parts else str
        return {_item(key, k): _item(item, v) for k, v in validators.mapping(text).items()}
    if kind in _SCALARS:
        parse, description = _SCALARS[kind]
        try:
            return parse(text.strip())
        except (ValueError, ArithmeticError):
            raise ValueError(f"{text!r:.60} is not {description}.") from None
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return _json(text)
    return text


def _first_that_fits(kinds: Sequence[Any], text: str) -> Any:
    if types.NoneType in kinds and text.strip() in ("null", "None"):
        return None
    problems = []
    for kind in kinds:
        try:
            if kind is not types.NoneType:
                return _convert(kind, text)
        except ValueError as error:
            problems.append(str(error))
    raise ValueError(" ".join(problems))


def _one_of(choices: Sequence[Any], text: str) -> Any:
    by_word = {str(choice): choice for choice in choices}
    if text.strip() not in by_word:
        raise ValueError(f"{text!r:.60} is not one of {', '.join(by_word)}.")
    return by_word[text.strip()]


def _collection(origin: object, parts: Sequence[Any], text: str) -> Any:
    items = validators.sequence(text)
    is_fixed = origin is tuple and parts and parts[-1] is not ...
    kinds = parts if is_fixed else [parts[0] if parts else Any] * len(items)
    if len(kinds) != len(items):
        raise ValueError(f"give a list of {len(kinds)} values, not {len(items)}.")
    try:
        return _COLLECTIONS[origin](map(_item, kinds, items))
    except TypeError:
        raise ValueError("a set cannot hold lists or mappings.") from None


def _item(kind: Any, value: Any) -> Any:
    """A value from inside JSON, as the type that is asked for."""
    if kind in (Any, object) or (isinstance(value, str) and _admits_text(kind)):
        return value
    if kind is str:
        raise ValueError(f"{json.dumps(value):.60} is not text. Put it in double quotes.")
    return _convert(kind, value if isinstance(value, str) else json.dumps(value))


def _admits_text(kind: Any) -> bool:
    is_union = typing.get_origin(kind) in _UNIONS
    return kind is str or (is_union and str in typing.get_args(kind))


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f'{text!r:.60} is not JSON, such as 42 or "text".') from None
