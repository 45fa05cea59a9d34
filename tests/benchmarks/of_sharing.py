"""The measures of fairness, and of many jobs and keys, with their sizes and targets."""

from functools import partial

from tests.benchmarks.against_itself import SLOWDOWN, SUFFIXES, row
from tests.benchmarks.experiments import sharing, throughput
from tests.benchmarks.model import Figure, Measure, Row, at_least, at_most


def _fairness(kind):
    experiment = partial(sharing.small_behind_large, kind=kind, large=100_000, small=5)
    levels = ("key", "job", "queue")
    label = "5 runs of a small {} behind 100,000 have all started after"
    return Measure(
        f"fairness-{SUFFIXES[kind]}",
        {level: partial(experiment, level=level) for level in levels},
        [
            Row(
                f"{kind}, {label.format(level)}",
                "runs",
                Figure(level, "starts"),
                target=at_most(50),
            )
            for level in levels
        ],
    )


def _drain_beside(kind, what, cases, description):
    """`what` is a kind of seed, and `cases` has its two sizes."""
    experiment = partial(throughput.drain_beside, kind=kind, count=10_000, what=what)
    label = f"{kind} drain beside {description}"
    return Measure(
        f"{what.replace(' ', '-')}-{SUFFIXES[kind]}",
        {case: partial(experiment, size=size) for case, size in cases.items()},
        [row(label, "runs/s", "rate", *cases, at_least(1 / SLOWDOWN))],
    )


def _spent_keys(kind):
    cases = {"50,000 keys": 50_000, "one key": 1}
    return _drain_beside(kind, "spent keys", cases, "50,000 keys whose `rate` is used up")


def _held(kind):
    cases = {"100,000 held": 100_000, "one held": 1}
    return _drain_beside(kind, "held", cases, "100,000 runs that a shared limit holds")


def _spread(kind):
    experiment = partial(throughput.drain_spread, kind=kind, count=20_000)
    cases = {"one job": ("jobs", 1), "200 jobs": ("jobs", 200), "10,000 keys": ("keys", 10_000)}
    return Measure(
        f"spread-{SUFFIXES[kind]}",
        {
            case: partial(experiment, over=over, parts=parts)
            for case, (over, parts) in cases.items()
        },
        [
            row(f"{kind} drain of {case}", "runs/s", "rate", case, "one job", at_least(bound))
            for case, bound in (("200 jobs", 1 / 2), ("10,000 keys", 1 / 4))
        ],
    )


def _batch(kind):
    experiment = partial(sharing.enqueue_beside_batch, kind=kind)
    stored, refused, label = "100,000", "500,000", f"{kind} `enqueue_many` of"
    return Measure(
        f"batch-{SUFFIXES[kind]}",
        {stored: partial(experiment, count=100_000), refused: partial(experiment, count=500_000)},
        [
            Row(f"{label} {stored}: another `enqueue`'s longest wait", "s", Figure(stored, "wait")),
            Row(f"{label} {stored}: its process's memory", "MiB", Figure(stored, "memory")),
            Row(f"{label} {refused}: refused after", "s", Figure(refused, "batch")),
        ],
    )


MEASURES = [
    *map(_fairness, SUFFIXES),
    *map(_spent_keys, SUFFIXES),
    *map(_held, SUFFIXES),
    *map(_spread, SUFFIXES),
    *map(_batch, SUFFIXES),
]
