"""The form that runs a job now. It has a field for each of the job's parameters."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from inspect import Parameter
from typing import Any

from flask_jobs.masking import is_secret
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.schedules import SCHEDULE_FIELDS
from flask_jobs.model.values import hints, typed_input, validators
from flask_jobs.model.values.annotations import Annotation, Call
from flask_jobs.monitoring.formatting import one_line
from flask_jobs.monitoring.safe_values import plain

_STARRED: dict[object, tuple[str, str]] = {
    Parameter.VAR_POSITIONAL: ("args", "Further values, as a JSON list."),
    Parameter.VAR_KEYWORD: ("kwargs", "Further keywords, as a JSON object."),
}


@dataclass
class Field:
    parameter: Parameter
    annotation: Annotation
    is_sensitive: bool
    text: str
    error: str = ""

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def is_required(self) -> bool:
        return self.parameter.default is Parameter.empty and self.parameter.kind not in _STARRED

    @property
    def is_secret(self) -> bool:
        return is_secret(self.name) and self.annotation.hint not in (int, float)

    @property
    def hint(self) -> str:
        if starred := _STARRED.get(self.parameter.kind):
            return starred[1]
        hint, default = self.annotation.hint, self.parameter.default
        kind = "JSON, or else text" if hint is Any else typed_input.describe(hint)
        kind = kind[0].upper() + kind[1:]
        if self.is_required or default is None or default is ... or self.is_sensitive:
            return f"{kind}. {'Required' if self.is_required else 'Optional'}."
        shown = plain(default.name if isinstance(default, Enum) else default, name=self.name)
        return f"{kind}. If left blank: {one_line(shown):.80}."

    @property
    def choices(self) -> list[str]:
        """All its values, if there are few."""
        values = None if self.parameter.kind in _STARRED else _values_of(self.annotation.hint)
        # A blank field stands for the default.
        return [v for v in values or () if v != "None" or self.parameter.default is not None]


def _values_of(hint: Any) -> list[str] | None:
    """What to type for each value of a type. None if they cannot be listed."""
    if len(choices := hints.choices_of(hint)) > 1:
        parts = list(map(_values_of, choices))
        return None if None in parts else [value for part in parts for value in part or ()]
    if typing.get_origin(hint) is typing.Annotated:
        return _values_of(typing.get_args(hint)[0])
    if typing.get_origin(hint) is typing.Literal:
        return [str(getattr(value, "value", value)) for value in typing.get_args(hint)]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [member.name for member in hint]
    if hint is bool:
        return ["true", "false"]
    return ["None"] if hint is type(None) else None


class RunForm:
    def __init__(self, job: JobInfo, posted: Mapping[str, str]) -> None:
        self._job = job
        self.fields = [
            Field(
                parameter,
                job.parameters.annotations.of(name)[1],
                job.options.sensitive,
                posted.get(f"arg.{name}", "").replace("\r\n", "\n"),
            )
            for name, parameter in job.parameters.signature.parameters.items()
        ]
        self.error = ""
        """What is wrong with the call as a whole."""

    def call(self) -> Call | None:
        """None if a field is wrong, which its `error` then says."""
        values = {}
        for field in self.fields:
            try:
                if field.text.strip():
                    values[field.name] = self._value(field)
                elif field.is_required:
                    raise InvalidValue(field.name, "give a value.")
            except InvalidValue as error:
                field.error = error.problem[:1].upper() + error.problem[1:]
        return None if any(field.error for field in self.fields) else self._arranged(values)

    def _value(self, field: Field) -> Any:
        parameters, kind = self._job.parameters, field.parameter.kind
        if kind not in _STARRED:
            if field.annotation.hint is Any:
                return validators.parse_value(field.name, field.text, typed_input.json_or_text)
            read = partial(typed_input.from_word, field.annotation)
            return validators.parse_value(field.name, field.text, read)
        part, _ = _STARRED[kind]
        given = validators.parse_value(field.name, field.text, SCHEDULE_FIELDS[part])
        if kind is Parameter.VAR_KEYWORD:
            return typed_input.from_json(parameters.annotations, field.name, given)
        # Annotations go by position. Without padding, *args would get those of earlier parameters.
        padding = [None] * len(parameters.positional)
        typed = typed_input.from_json(parameters.annotations, field.name, [*padding, *given])
        return typed[len(padding) :]

    def _arranged(self, values: dict[str, Any]) -> Call:
        """Values are passed by name, unless they are positional-only or *args follow them."""
        parameters = [field.parameter for field in self.fields]
        is_starred = any(p.kind is p.VAR_POSITIONAL and p.name in values for p in parameters)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for p in parameters:
            if p.kind is p.VAR_POSITIONAL:
                args += values.get(p.name, ())
            elif p.kind is p.VAR_KEYWORD:
                kwargs = values.get(p.name, {}) | kwargs
            elif p.kind is p.POSITIONAL_ONLY or (is_starred and p.kind is p.POSITIONAL_OR_KEYWORD):
                args.append(values.get(p.name, p.default))
            elif p.name in values:
                kwargs[p.name] = values[p.name]
        return args, kwargs
