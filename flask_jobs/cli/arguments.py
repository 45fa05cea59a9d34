"""Turns the words of a command line into a job's arguments."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from flask_jobs.masking import MASK
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.model.values import typed_input, validators
from flask_jobs.model.values.annotations import Annotation, Call
from flask_jobs.registry.definition import Definition

from_json_option = click.option(
    "--from-json", is_flag=True, help="Read each value as JSON, whatever the annotations say."
)


def read_call(
    job: Definition, words: Sequence[str], *, from_json: bool = False, keep_masks: bool = False
) -> Call:
    """The positional and keyword arguments that `VALUE` and `NAME=VALUE` words stand for."""

    def read(place: int | str, text: str) -> Any:
        if keep_masks and text == MASK:  # It stands for a stored value, of any type.
            return text
        return read_value(job, place, text, from_json=from_json)

    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and name.isidentifier()):
            args.append(read(len(args), word))
        elif name in kwargs:
            raise InvalidValue(name, "it is given twice.")
        elif not job.parameters.narrow({name: text}):
            raise _unknown_keyword(job, name)
        else:
            kwargs[name] = read(name, text)
    return args, kwargs


def read_value(job: Definition | None, place: int | str, text: str, *, from_json: bool) -> Any:
    name, annotation = job.parameters.annotations.of(place) if job else ("value", Annotation())
    parse = _json if from_json else partial(typed_input.from_word, annotation)
    return validators.parse_value(name, text, parse)


def _unknown_keyword(job: Definition, name: str) -> InvalidValue:
    parameters = job.parameters.signature.parameters
    hint = did_you_mean(name, parameters) or " Write a value that has an = in it as NAME=VALUE."
    return InvalidValue(name, f"{job.name}({', '.join(parameters)}) has no such keyword.{hint}")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f'{text!r:.60} is not JSON, such as 42 or "text".') from None
