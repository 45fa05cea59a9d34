"""The template filters that put times, counts and values into words."""

import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from flask_jobs.timing import parse_zone

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
_LONGEST_SHOWN = 20_000


def span(seconds: float | None) -> str:
    """A length of time, to about three figures."""
    if seconds is None:
        return ""
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s".replace(".0", "")
    whole = round(seconds)
    index = next(n for n, (size, _) in enumerate(_UNITS) if whole >= size)
    (size, unit), (smaller, next_unit) = _UNITS[index : index + 2]
    rest = whole % size // smaller
    return f"{whole // size}{unit}" + (f" {rest}{next_unit}" if rest else "")


def relative(moment: str) -> str:
    """Such as "3m ago" or "in 2h 5m"."""
    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    distance = round(abs(seconds))
    if not distance:
        return "now"
    size, unit = next((size, unit) for size, unit in _UNITS if distance >= size)
    if seconds > 0:
        return f"{distance // size}{unit} ago"
    return f"in {span(distance) if size > 1 else f'{distance}s'}"


def clock(moment: str, zone: str, pattern: str = "%a %d %b %Y, %H:%M:%S %Z") -> str:
    found = datetime.fromisoformat(moment)
    try:
        return found.astimezone(parse_zone(zone)).strftime(pattern)
    except OverflowError:  # At the very end of the calendar.
        return found.astimezone(UTC).strftime(pattern)


def capped(count: int, cap: int) -> str:
    return f"{cap:,}+" if count >= cap else f"{count:,}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def job_label(job: str) -> str:
    return f"Message for {job[1:]}" if job.startswith("@") else job


def one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call(arguments: dict[str, Any]) -> str:
    """Such as `42, dry_run=true`."""
    named = (f"{name}={one_line(value)}" for name, value in arguments["kwargs"].items())
    return ", ".join([*map(one_line, arguments["args"]), *named])


def stage_label(stage: str) -> str:
    return "queued" if stage == "ready" else stage


def as_text(value: Any) -> str:
    """A JSON value to read: on one line if it is short, and cut if it is very long."""
    text = one_line(value)
    if len(text) > 80:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    if (over := len(text) - _LONGEST_SHOWN) > 0:
        return f"{text[:_LONGEST_SHOWN]}\n[… {over:,} more characters are in the JSON …]"
    return text


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (
        *(span, relative, clock, capped, plural, number),
        *(job_label, stage_label, one_line, call, as_text),
    )
}
