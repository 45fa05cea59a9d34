"""Reads the arguments and times that people type, in a command, the API or a form."""

import base64
import json
import re
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import partial
from typing import Annotated, Any

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.limits import LATE_AFTER
from flask_jobs.model.values import hints, validators
from flask_jobs.model.values.annotations import Annotation, Annotations
from flask_jobs.model.values.converters import UnsupportedType, converter, rewritten
from flask_jobs.model.values.declared import Declared
from flask_jobs.timing import parse_duration, parse_time_of_day

_OWN_FORMS: dict[object, tuple[validators.Parser, str]] = {
    bool: (validators.flag, "true or false"),
    date: (date.fromisoformat, "a date, such as 2030-01-31"),
    datetime: (datetime.fromisoformat, "a date and time, such as 2030-01-31T09:00Z"),
    time: (parse_time_of_day, "a time of day, such as 02:30"),
    timedelta: (parse_duration, "a duration, such as 90s"),
    bytes: (partial(base64.b64decode, validate=True), "bytes in Base64"),
}
"""Types that are written as elsewhere in Flask-Jobs. pydantic would read "2030" as a timestamp."""
_IN_WORDS: dict[object, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    dict: "a JSON object",
    **dict.fromkeys((list, tuple, set), "a JSON list"),
}


def from_json(annotations: Annotations, field: str, given: Any) -> Any:
    """The `args` or the `kwargs` of a schedule, as the types of its job."""

    def read(place: int | str, value: Any) -> Any:
        name, annotation = annotations.of(place)
        try:
            return value if isinstance(value, Declared | None) else _reader(annotation.hint)(value)
        except ValueError as error:
            raise InvalidValue(field, f"the value for {name!r} does not fit: {error}.") from None

    if isinstance(given, dict):
        return {name: read(name, value) for name, value in given.items()}
    return [read(place, value) for place, value in enumerate(given)]


def from_word(annotation: Annotation, text: str) -> Any:
    """A word of a command line as the first of its annotation's types that it fits."""
    choices = hints.choices_of(annotation.hint)
    if _allows_none(annotation.hint) and text.strip() in ("null", "None"):
        return None
    problems = []
    for choice in choices:
        for value in _meanings(choice, text) if choice is not types.NoneType else ():
            try:
                return _reader(choice)(value)
            except ValueError as error:
                problems.append(str(error))
    raise ValueError(f"{text!r:.60} does not fit: {problems[0]}.")


def describe(hint: Any) -> str:
    """What to type for this annotation."""
    if len(choices := hints.choices_of(hint)) > 1:
        return " or ".join(describe(choice) for choice in choices if choice is not types.NoneType)
    if typing.get_origin(hint) is Annotated:
        return describe(typing.get_args(hint)[0])
    kind = typing.get_origin(hint) or hint
    if kind is typing.Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        return "one of its choices"
    if isinstance(kind, type) and kind in _OWN_FORMS:
        return _OWN_FORMS[kind][1]
    if hints.is_structured(kind):
        return f"a JSON object for {kind.__name__}"
    return _IN_WORDS.get(kind) or str(getattr(kind, "__name__", "a value"))


def _allows_none(hint: Any) -> bool:
    is_annotated = typing.get_origin(hint) is Annotated
    return types.NoneType in hints.choices_of(typing.get_args(hint)[0] if is_annotated else hint)


def _meanings(hint: Any, text: str) -> list[Any]:
    """What a word may stand for, likeliest first."""
    meanings = [text, text.strip()]
    with suppress(ValueError, RecursionError):
        parsed = _loads(text)
        if hint is not str:
            meanings.insert(0 if isinstance(parsed, list | dict) else len(meanings), parsed)
    return meanings


def _reader(hint: Any) -> Callable[[Any], Any]:
    try:
        return converter(rewritten(hint, _with_own_form), extra="forbid")
    except UnsupportedType:  # A class of the app's own, or a protocol, says nothing of the form.
        return lambda value: value


def _with_own_form(hint: Any) -> Any:
    from pydantic import BeforeValidator

    if isinstance(hint, type) and issubclass(hint, Enum):
        return Annotated[hint, BeforeValidator(partial(_member, hint))]
    if isinstance(hint, type) and hint in _OWN_FORMS:
        return Annotated[hint, BeforeValidator(partial(_parse, hint))]
    return dict if hints.is_typed_dict(hint) else hint


def _member(kind: type[Enum], given: Any) -> Any:
    """By its value or, failing that, by its name in any letter case."""
    with suppress(ValueError):
        return kind(given)
    by_name = {name.casefold(): member for name, member in kind.__members__.items()}
    return by_name.get(str(given).strip().casefold(), given)


def _parse(kind: type, given: Any) -> Any:
    parse, description = _OWN_FORMS[kind]
    try:
        return given if isinstance(given, kind) else parse(str(given).strip())
    except ValueError:
        raise ValueError(f"it is not {description}") from None


def json_or_text(text: str) -> Any:
    """For a value that has no annotation to go by, as a notification's."""
    try:
        return _loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[", '"')):
            raise ValueError(f"{text!r:.60} begins like JSON, but is not valid JSON.") from None
        return text


def _loads(text: str) -> Any:
    """JSON, but a number only if that loses nothing: 1.10 may be a version, and 12345e10 an id."""
    value = json.loads(text)
    is_plain = re.fullmatch(r"[-.\d]+", text.strip()) and repr(value) == text.strip()
    if type(value) in (int, float) and not is_plain:
        raise ValueError("it is not a plain number")
    return value


# Reads a date and time as an operator types it.

# The weekday, the zone's abbreviation and "(in 5m)" are there as our own commands print them.
_FORM = re.compile(
    r"(?:(?:(?P<weekday>[a-z]{3}) )?(?P<day>[12]\d{3}-\d{1,2}-\d{1,2}))?[ t]?"
    r"(?P<clock>\d{1,2}(?:[:.]\d\d(?::\d\d)?)?(?: ?[ap]\.?m\.?)?)??"
    r"(?P<fraction>(?<=:\d\d:\d\d)\.\d+)?"
    r" ?(?:(?P<offset>z|utc|[+-]\d\d(?::?\d\d)?)|(?P<abbreviation>[a-z]{3,5}))?(?: \(.*\))?",
    re.IGNORECASE | re.ASCII,
)
_COMPACT_ISO = re.compile(r"[12]\d{3}-?\d\d-?\d\dT\d+(?![.\d])")
"""Such as 20300131T0900."""


def read_moment(text: str, now: datetime) -> datetime:
    """Without an offset it is in the zone of `now`. A time alone is its next occurrence."""
    form = _FORM.fullmatch(" ".join(text.split()))
    text = text.strip()
    if not form and _COMPACT_ISO.match(text):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else _unambiguous(moment.replace(tzinfo=now.tzinfo), None)
    if not form or not (form["day"] or form["clock"]):
        raise ValueError(f"{text!r:.60} is not a time such as '2030-01-31 09:00' or '09:00'.")
    clock = parse_time_of_day(re.sub(r"\.(?=\d)", ":", form["clock"])) if form["clock"] else time()
    zone = _offset(form["offset"]) if form["offset"] else now.tzinfo
    today = now.astimezone(zone).date()
    day = date(*map(int, form["day"].split("-"))) if form["day"] else today
    if form["weekday"] and form["weekday"].lower() != f"{day:%a}".lower():
        raise ValueError(f"{day} is a {day:%A}, not {form['weekday']!r}.")
    moment = datetime.combine(day, clock, zone) + timedelta(seconds=float(form["fraction"] or 0))
    if not form["day"] and has_passed(moment, now):
        moment += timedelta(days=1)
    return _unambiguous(moment, form["abbreviation"])


def is_moment(text: str) -> bool:
    """Whether it is a date or a time of day, and not a duration."""
    return bool(re.search(r"[:-]|[ap]\.?m", text, re.IGNORECASE))


def read_since(text: str, now: datetime) -> datetime | timedelta:
    """A duration, or else a moment. A time alone is its last occurrence."""
    if not is_moment(text):
        return parse_duration(text)
    if re.fullmatch(r"\d+:\d\d:\d\d", text.strip()):
        raise ValueError(f"{text!r} could be a duration or a time of day. Write '10m' or '09:00'.")
    # Its next occurrence after this time yesterday. LATE_AFTER cancels the slack in `has_passed`.
    return read_moment(text, now - timedelta(days=1, seconds=-LATE_AFTER))


def has_passed(moment: datetime, now: datetime) -> bool:
    return now.timestamp() - moment.timestamp() > LATE_AFTER


def _offset(text: str) -> tzinfo | None:
    return time.fromisoformat(f"00:00{text.upper().replace('UTC', 'Z')}").tzinfo


def _unambiguous(moment: datetime, abbreviation: str | None) -> datetime:
    readings = [moment, moment.replace(fold=1)]
    if abbreviation:
        readings = [r for r in readings if r.tzname() == abbreviation.upper()]
    if not readings:
        raise ValueError(f"{moment.tzinfo} is not on {abbreviation} then. Give a UTC offset.")
    if readings[0].utcoffset() != readings[-1].utcoffset():
        raise ValueError(f"the clocks of {moment.tzinfo} change at that time. Add a UTC offset.")
    return readings[0]
