"""Puts times, counts and values into words, for the pages and the command line."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from flask_jobs.client.details import LOG
from flask_jobs.timing import stored_zone

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
_LONGEST_SHOWN = 20_000
_BAR_WIDTH = 30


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


def relative(moment: str | None) -> str:
    """Such as "3m ago" or "in 2h 5m"."""
    if moment is None:
        return ""
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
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
        return found.astimezone(stored_zone(zone)).strftime(pattern)
    except OverflowError:  # At the very end of the calendar.
        return found.astimezone(UTC).strftime(pattern)


def exact(moment: str | None, zone: str) -> str:
    """Such as "Thu 2030-01-31 09:00:00 UTC (in 5m)"."""
    if moment is None:
        return ""
    return f"{clock(moment, zone, '%a %Y-%m-%d %H:%M:%S %Z')} ({relative(moment)})"


def capped(count: int, cap: int) -> str:
    return f"{cap:,}+" if count >= cap else f"{count:,}"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(share: float | None) -> str:
    """Never rounded to 0% or 100%, which would hide a few failures or a few successes."""
    if share is None:
        return ""
    if share in (0, 1):
        return f"{share:.0%}"
    clamped = min(max(100 * share, 0.1), 99.9)
    return f"{number(round(clamped, 1))}%"


def verdict(is_healthy: bool, paused: Mapping[str, Any]) -> str:
    if not is_healthy:
        return "Needs attention"
    return "Paused" if paused["all"] else "Work is getting done"


def workers(live: Sequence[Mapping[str, Any]]) -> str:
    late = sum(worker["late"] for worker in live)
    return plural(len(live), "worker") + (f", {late:,} late" if late else "")


def matches(found: Mapping[str, Any]) -> str:
    count = "1 run matches" if found["count"] == 1 else f"{found['count']:,} runs match"
    return f"{count}." if found["is_all"] else f"{count} so far. Older runs were not counted."


def job_label(job: str) -> str:
    return f"Message for {job[1:]}" if job.startswith("@") else job


def one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def call(shown: Mapping[str, Any]) -> str:
    """The arguments of a run or schedule, such as `42, dry_run=true`."""
    args, kwargs = shown["args"], shown["kwargs"]
    for part in (args, kwargs):
        if isinstance(part, str):  # It says that they are hidden.
            return part
    named = (f"{name}={one_line(value)}" for name, value in kwargs.items())
    return ", ".join([*map(one_line, args), *named])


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


def progress(shown: Mapping[str, Any] | None) -> str:
    if shown is None:
        return ""
    if shown["percent"] is None:
        return f"{shown['done']:,.10g} done"
    return f"{int(shown['percent'])}% ({shown['done']:,.10g} of {shown['total']:,.10g})"


def progress_bar(shown: Mapping[str, Any]) -> str:
    filled = "#" * int(_BAR_WIDTH * (shown["percent"] or 0) / 100)
    bar = "" if shown["percent"] is None else f"[{filled:-<{_BAR_WIDTH}}] "
    return f"{bar}{progress(shown)}"


def message(shown: Mapping[str, Any], zone: str) -> str:
    at = clock(shown["at"], zone, "%H:%M:%S")
    if shown["kind"] != LOG:
        return f"{at}  {shown['kind']} {one_line(shown['data'])}"
    level = "" if shown["level"] == "INFO" else f"{shown['level']}: "
    return f"{at}  {level}{shown['text']}"


def children(counts: Mapping[str, int]) -> str:
    ended = [f"{counts[s]:,} {s}" for s in ("succeeded", "failed", "cancelled") if counts[s]]
    total = "1 child" if counts["total"] == 1 else f"{counts['total']:,} children"
    return ", ".join([total, *ended])


def step_label(step: Mapping[str, Any]) -> str:
    verbs = {"wait": "Wait: ", "wait_for": "Wait for: ", "gather": "Gather: "}
    return f"{verbs.get(step['kind'], '')}{step['name']}"


def fullness(limit: Mapping[str, Any]) -> str:
    parts = (
        [f"{limit['running']:,} of {limit['concurrency']:,} running"]
        if limit["concurrency"]
        else []
    )
    parts += [f"{limit['started']:,} of {limit['rate']} started"] if limit["rate"] else []
    return ", ".join(parts) + (", for its fullest key" if limit["per_key"] else "")
