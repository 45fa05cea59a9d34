"""What a measure is: the cases that it samples, and the rows that judge their figures."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple


class Figure(NamedTuple):
    """One of the figures that a case returns."""

    case: str
    name: str


@dataclass(frozen=True)
class Target:
    words: str
    is_met: Callable[[float], bool]


def at_least(bound):
    return Target(f"≥ {round(bound, 2):g}", lambda found: found >= bound)


def at_most(bound):
    return Target(f"≤ {round(bound, 2):g}", lambda found: found <= bound)


def under(bound):
    return Target(f"< {round(bound, 2):g}", lambda found: found < bound)


@dataclass(frozen=True)
class Row:
    """Our figure, judged by its ratio to another, by its excess over that, or as it is."""

    label: str
    unit: str
    ours: Figure
    other: Figure | None = None
    target: Target | None = None
    by_excess: bool = False
    chart_label: str = ""
    """Given for the rows that the chart shows."""
    is_headline: bool = False
    """Whether the manual shows it in its first table, among the figures that a user chooses by."""

    def outcome(self, samples):
        ours = median(values(samples, self.ours))
        if self.other is None:
            return ours
        other = median(values(samples, self.other))
        return ours - other if self.by_excess else ours / other


@dataclass(frozen=True)
class Measure:
    name: str
    cases: dict[str, Callable]
    rows: list[Row]
    mostly_waits: bool = False
    """Whether its samples can run side by side."""
    by_name_only: bool = False
    """Whether it is too slow to be part of a run that names no measure."""


def values(samples, figure):
    """`samples` has, for each case, the figures of each repeat."""
    return [sample[figure.name] for sample in samples[figure.case]]
