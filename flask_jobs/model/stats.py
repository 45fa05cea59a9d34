"""Figures about finished runs: how many ended how, and how long they took and waited."""

from collections import Counter
from dataclasses import dataclass, field

from flask_jobs.model.runs import Stage

ENDINGS = (Stage.SUCCEEDED, Stage.FAILED, Stage.CANCELLED, Stage.SKIPPED)
WAIT = "wait"
"""A stored measure is this, or else an ending, whose times are durations."""

BOUNDS = [
    round(step * 10.0**power, 6)
    for power in range(-3, 6)
    for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
]
"""The most seconds in each bucket, with one more bucket for the rest. Their numbers are stored."""
UNTIMED = -1
"""The bucket of a run that did not end with an attempt of its own."""


@dataclass(slots=True)
class Histogram:
    runs: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)
    """Both are by bucket."""

    def add(self, bucket: int, runs: int, seconds: float) -> None:
        self.runs[bucket] += runs
        self.seconds[bucket] = self.seconds.get(bucket, 0) + seconds

    def percentile(self, percent: int) -> float | None:
        """The mean of the bucket that it falls in, which is within a third of the true value."""
        left = self.runs.total() * percent / 100
        for bucket, runs in sorted(self.runs.items()):
            left -= runs
            if left <= 0:
                return self.seconds[bucket] / runs
        return None

    def within(self, seconds: float) -> int:
        """How many runs are at or under one of `BOUNDS`."""
        last = BOUNDS.index(seconds)
        return sum(runs for bucket, runs in self.runs.items() if bucket <= last)


@dataclass(slots=True)
class Figures:
    """Times are those of each run that has succeeded or failed: see `seconds_of_work`."""

    ended: Counter[str] = field(default_factory=Counter)
    duration: Histogram = field(default_factory=Histogram)
    wait: Histogram = field(default_factory=Histogram)
    """From when the attempt was due until it started."""

    def add(self, measure: str, bucket: int, runs: int, seconds: float) -> None:
        if measure != WAIT:
            self.ended[measure] += runs
        if bucket != UNTIMED:
            (self.wait if measure == WAIT else self.duration).add(bucket, runs, seconds)

    @property
    def failure_rate(self) -> float | None:
        """Among those that succeeded or failed."""
        failed = self.ended[Stage.FAILED]
        total = failed + self.ended[Stage.SUCCEEDED]
        return failed / total if total else None


@dataclass(frozen=True, slots=True)
class Period:
    """The time up to now, in so many spans of so many minutes."""

    minutes: int
    spans: int

    def starts(self, now: float) -> range:
        """The minute in which each span begins."""
        last = int(now // 60) // self.minutes * self.minutes
        return range(last - (self.spans - 1) * self.minutes, last + 1, self.minutes)


PERIODS = {"hour": Period(1, 60), "day": Period(60, 24), "week": Period(240, 42)}
