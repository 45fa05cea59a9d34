"""The geometry of the charts, which are drawn as SVG."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

from flask_jobs.model.runs import RunSummary, Stage
from flask_jobs.monitoring.stats import RECENT_RUNS

_STEP, _TALLEST, _SHORTEST = 6, 22, 5
_THINNEST = 0.6


class Bar(NamedTuple):
    """One span of a chart of runs. Heights are percentages of the axis."""

    x: int
    good: float
    bad: float
    span: dict[str, Any]


class Range(NamedTuple):
    """One span of a chart of times."""

    x: int
    p50: float
    p95: float
    span: dict[str, Any]


def bars(series: list[dict[str, Any]]) -> tuple[int, list[Bar]]:
    """The top of the axis, and a bar for each span in which runs finished."""
    top = axis_top(max(span["succeeded"] + span["failed"] for span in series))

    def height(count: int) -> float:
        return _height(count, top) if count else 0

    return top, [
        Bar(_middle(n), height(span["succeeded"]), height(span["failed"]), span)
        for n, span in enumerate(series)
        if span["succeeded"] or span["failed"]
    ]


def ranges(series: list[dict[str, Any]], measure: str) -> tuple[float, list[Range]]:
    """The top of the axis in seconds, and a range for each span that has times."""
    timed = [(n, span) for n, span in enumerate(series) if span[measure]["p95"] is not None]
    highest = max((span[measure]["p95"] for _, span in timed), default=0)
    unit = next((unit for unit in (3600, 60, 1) if highest >= unit), 0.001)
    top = unit * axis_top(math.ceil(highest / unit))

    return top, [
        Range(_middle(n), _height(s[measure]["p50"], top), _height(s[measure]["p95"], top), s)
        for n, s in timed
    ]


def _middle(index: int) -> int:
    """The x of a span's middle. Each span is 10 units wide."""
    return index * 10 + 5


def _height(value: float, top: float) -> float:
    """As a percentage of the axis, and never too small to see."""
    return round(max(100 * value / top, 1.5), 1)


def axis_top(highest: int) -> int:
    """A round, even number that is no less than the highest bar."""
    magnitude: int = 10 ** int(math.log10(max(highest, 1)))
    rounds = (factor * magnitude for factor in (1, 2, 3, 4, 5, 6, 8, 10))
    return next(top for top in rounds if top >= highest and top % 2 == 0)


def strip(recent: list[RunSummary]) -> dict[str, str]:
    """One path for each state, with a bar for each run that is as tall as the run was long."""
    longest = max((run.seconds or 0 for run in recent), default=0) or 1
    empty = RECENT_RUNS - len(recent)
    paths = {"none": "".join(f"M{n * _STEP + 2} {_TALLEST}v-2" for n in range(empty))}
    for n, run in enumerate(recent, start=empty):
        height = _SHORTEST + (_TALLEST - _SHORTEST) * max(run.seconds or 0, 0) / longest
        bar = f"M{n * _STEP + 2} {_TALLEST}v-{height:.0f}"
        paths[run.state] = paths.get(run.state, "") + bar
    return paths


def count_failed(recent: list[RunSummary]) -> int:
    return [run.stage for run in recent].count(Stage.FAILED)


def timeline(run: dict[str, Any]) -> tuple[float, list[tuple[float, float]]]:
    """The seconds that a run's steps span, and each one's start and width as percentages of it."""
    now, times = run["finished_at"] or datetime.now(UTC).isoformat(), []
    for step in run["steps"]:
        began = step["started_at"]
        ended = step["finished_at"] or (now if step["state"] in ("running", "waiting") else began)
        start, end = (datetime.fromisoformat(at).timestamp() for at in (began, ended))
        times.append((start, max(start, end)))
    first = min((start for start, _ in times), default=0)
    seconds = max((end for _, end in times), default=0) - first
    scale = (100 - _THINNEST) / (seconds or 1)
    return seconds, [((a - first) * scale, (b - a) * scale + _THINNEST) for a, b in times]
