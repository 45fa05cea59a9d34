"""Puts the presenter's values into words."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from flask_jobs.client.details import LOG
from flask_jobs.timing import parse_zone

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_BAR_WIDTH = 30


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float | None) -> str | None:
    """A length of time in its two largest units."""
    if seconds is None:
        return None
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in _UNITS:
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip()


def relative(moment: str | None) -> str | None:
    if moment is None:
        return None
    ahead = (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def exact(moment: str | None, zone: str) -> str | None:
    if moment is None:
        return None
    local = datetime.fromisoformat(moment).astimezone(parse_zone(zone))
    return f"{local:%a %Y-%m-%d %H:%M:%S %Z} ({relative(moment)})"


def literal(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def arguments(call: Mapping[str, Any]) -> str:
    """The arguments of a run or schedule, as in a call."""
    args, kwargs = call["args"], call["kwargs"]
    if hidden := next((part for part in (args, kwargs) if isinstance(part, str)), None):
        return hidden
    written = [literal(value) or "null" for value in args]
    return ", ".join(written + [f"{k}={literal(value) or 'null'}" for k, value in kwargs.items()])


def progress(shown: Mapping[str, Any] | None) -> str | None:
    if shown is None:
        return None
    if shown["percent"] is None:
        return f"{shown['done']:,.10g} done"
    return f"{int(shown['percent'])}% ({shown['done']:,.10g} of {shown['total']:,.10g})"


def progress_bar(shown: Mapping[str, Any]) -> str:
    filled = "#" * int(_BAR_WIDTH * (shown["percent"] or 0) / 100)
    bar = "" if shown["percent"] is None else f"[{filled:-<{_BAR_WIDTH}}] "
    return f"{bar}{progress(shown)}"


def message(shown: Mapping[str, Any], zone: str) -> str:
    at = datetime.fromisoformat(shown["at"]).astimezone(parse_zone(zone))
    if shown["kind"] != LOG:
        return f"{at:%H:%M:%S}  {shown['kind']} {literal(shown['data'])}"
    level = "" if shown["level"] == "INFO" else f"{shown['level']}: "
    return f"{at:%H:%M:%S}  {level}{shown['text']}"
