"""Checks the values of options, schedule fields and settings, whether objects or typed text."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.timing import parse_duration

Parser = Callable[[Any], Any]
"""Returns the clean form of a value, or raises `ValueError` saying what a good one looks like."""

_LARGEST = 2**31 - 1
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# What other job queues call our options.
_OUR_WORD = {"retries": "attempts", "max_retries": "attempts", "countdown": "delay", "eta": "at"}
_WORDS = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0"], False),
}


def parse_value(field: str, value: object, parser: Parser) -> Any:
    try:
        return parser(value)
    except ValueError as error:
        raise InvalidValue(field, str(error)) from None


def parse_fields(given: Mapping[str, object], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    """Each field's clean value. None, which stands for the default, passes through."""
    for field in given:
        if field not in parsers:
            hint = (
                did_you_mean(_OUR_WORD.get(field, str(field)), parsers, 0.7)
                or f" There are: {', '.join(parsers)}."
            )
            raise InvalidValue(str(field), f"there is no such option.{hint}")
    return {
        field: None if value is None else parse_value(field, value, parsers[field])
        for field, value in given.items()
    }


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in fields.items() if value is not None}


def name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{value!r} is not a name. Give text, such as 'reports'.")
    text = str.strip(value)
    if len(text) > limits.NAME_LENGTH:
        raise ValueError(f"{len(text):,} characters is over the limit of {limits.NAME_LENGTH}.")
    if _UNPRINTABLE.search(text):
        raise ValueError(f"{text!r} has a line break or another character that cannot be shown.")
    return text


def lookup_key(field: str, given: object) -> str | None:
    """The text to look a run or schedule up by, or None if nothing could be stored under it."""
    if given is None:
        return None
    if not isinstance(given, str):
        raise InvalidValue(field, f"{given!r:.60} is not text.")
    text = given.strip()
    return text if 0 < len(text) <= limits.NAME_LENGTH and not _UNPRINTABLE.search(text) else None


def key(value: object) -> str:
    return name(str(value) if isinstance(value, int | UUID) else value)


def names(value: object) -> tuple[str, ...]:
    """A list of names, or one text with commas between them."""
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if not isinstance(value, Iterable):
        raise ValueError(f"{value!r} is not a list of names, such as ['mail', 'reports'].")
    return tuple(name(item) for item in value)


def hosts(value: object) -> tuple[str, ...]:
    """One name or several. Letter case does not matter in a machine's name."""
    found = tuple(sorted({host.lower() for host in names(value)}))
    if not found or not all(re.fullmatch(r"[\w.-]+", host) for host in found):
        raise ValueError(f"{value!r:.60} is not a host's name or a list of them, such as 'web-1'.")
    return found


def duration_or_moment(value: object) -> timedelta | datetime:
    return moment(value) if isinstance(value, datetime) else parse_duration(value)


def time_limit(value: object) -> timedelta | datetime:
    """Like `duration_or_moment`, for the end of a wait. One that has passed is over at once."""
    is_past = isinstance(value, timedelta) and value < timedelta()
    return timedelta() if is_past else duration_or_moment(value)


def flag(value: object) -> bool:
    try:
        return _WORDS[str(value).strip().lower()]
    except KeyError:
        raise ValueError(f"{value!r} is neither true nor false.") from None


def whole_number(lowest: int = -_LARGEST, highest: int = _LARGEST) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if re.fullmatch(r"[+-]?\d{1,12}", text) and lowest <= int(text) <= highest:
            return int(text)
        raise ValueError(f"{value!r} is not a whole number from {lowest:,} to {highest:,}.")

    return parse


def choice(words: Iterable[str]) -> Parser:
    allowed = [str(word) for word in words]

    def parse(value: object) -> str:
        if (word := str(value).strip().lower()) not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(map(repr, allowed))}.")
        return word

    return parse


def positive_duration(value: object) -> timedelta:
    if not (duration := parse_duration(value)):
        raise ValueError(f"{value!r} is no time at all. Give a duration such as '90s'.")
    return duration


def durations(value: object) -> tuple[timedelta, ...]:
    """One duration, a list of them, or one text with commas between them."""
    if isinstance(value, str):
        # "1,5s" may be a decimal comma, so it stays whole and is refused.
        value = re.split(r"(?<!\d),|,(?!\d)", value)
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("the list is empty. Give durations such as ['10s', '5m'].")
    return tuple(parse_duration(item) for item in items)


def _from_json(value: object, example: str) -> object:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError(f"{value[:60]!r} is not JSON, such as {example}.") from None


def sequence(value: object) -> list[Any]:
    """A list or tuple, or the JSON of one."""
    example = '[42, "text"]'
    if not isinstance(found := _from_json(value, example), list | tuple):
        raise ValueError(f"{value!r:.60} is not a list, such as {example}.")
    return list(found)


def mapping(value: object) -> dict[str, Any]:
    """A mapping with text keys, or the JSON of one."""
    example = '{"limit": 10}'
    found = _from_json(value, example)
    if not isinstance(found, Mapping) or not all(isinstance(key, str) for key in found):
        raise ValueError(f"{value!r:.60} is not a mapping of names to values, such as {example}.")
    return dict(found)


def base_url(value: object) -> str:
    url = name(value)
    if not re.fullmatch(r"https?://[^/\s?#@]+(/[^\s?#]*)?", url, re.IGNORECASE):
        raise ValueError(f"{value!r} is not a base URL, such as 'https://example.com/shop'.")
    return url


def moment(value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(
            f"{value!r} is not a datetime with a time zone, "
            "such as datetime(2030, 1, 31, 9, 0, tzinfo=UTC)."
        )
    if not 1970 <= value.year <= 9000:
        raise ValueError(f"the year {value.year} is not between 1970 and 9000.")
    return value
