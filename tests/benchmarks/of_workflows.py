"""The measures of steps, waits and wide batches, with their sizes and targets."""

from functools import partial

from tests.benchmarks.against_itself import SLOWDOWN, SUFFIXES, row
from tests.benchmarks.databases import SQLITE
from tests.benchmarks.experiments import idling, throughput, workflows
from tests.benchmarks.model import Figure, Measure, Row, at_least, at_most, under
from tests.benchmarks.seeds import Seed
from tests.benchmarks.systems import DBOS_WITH_SESSION, OURS, RELEASED, WITH_SESSION

_WAITING = {"100,000 waiting": 100_000, "one waiting": 1}


def _beside_dbos(name, label, counts, factor, chart_label, *, kind):
    """`counts` has the number of workflows for our system, and then for theirs."""
    experiment = partial(workflows.steps, kind=kind, each=5)
    ours, theirs = (Figure(system, "rate") for system in counts)
    return Measure(
        f"{name}-{SUFFIXES[kind]}",
        {system: partial(experiment, system=system, count=n) for system, n in counts.items()},
        [
            Row(
                f"{kind} workflows of 5 {label}",
                "/s",
                ours,
                theirs,
                at_least(factor),
                chart_label=f"{kind} {chart_label}",
                is_headline=True,
            )
        ],
    )


def _steps(kind):
    counts, factor = {OURS: 2000, "DBOS": 400}, 10 if kind == SQLITE else 1.5
    return _beside_dbos("steps", "no-op steps", counts, factor, "workflows", kind=kind)


def _session_steps(kind):
    counts, label = {WITH_SESSION: 400, DBOS_WITH_SESSION: 200}, "steps with `session=`"
    return _beside_dbos("session-steps", label, counts, 1, "exactly-once steps", kind=kind)


def _steps_beside_last_release(kind):
    experiment = partial(workflows.steps, kind=kind, each=5, count=2000)
    label = f"{kind} workflows of 5 no-op steps, beside the last release"
    return Measure(
        f"release-steps-{SUFFIXES[kind]}",
        {system: partial(experiment, system=system) for system in (OURS, RELEASED)},
        [row(label, "/s", "rate", OURS, RELEASED, at_least(1))],
    )


def _drain_beside_waiting(kind):
    experiment = partial(throughput.drain_beside, kind=kind, count=10_000, what="workflows")
    return Measure(
        f"waiting-drain-{SUFFIXES[kind]}",
        {case: partial(experiment, size=size) for case, size in _WAITING.items()},
        [
            row(
                f"{kind} drain beside 100,000 waiting workflows",
                "runs/s",
                "rate",
                *_WAITING,
                at_least(1 / SLOWDOWN),
            )
        ],
    )


def _idle_beside_waiting(kind):
    experiment = partial(idling.idle, system=OURS, kind=kind, seconds=30)
    return Measure(
        f"waiting-idle-{SUFFIXES[kind]}",
        {
            case: partial(experiment, seed=Seed("workflows", size))
            for case, size in _WAITING.items()
        },
        [
            row(
                f"{kind} idle {label} with 100,000 waiting workflows",
                unit,
                label.lower(),
                *_WAITING,
                at_most(SLOWDOWN),
            )
            for label, unit in (("CPU", "%"), ("memory", "MiB"))
        ],
        mostly_waits=True,
    )


def _wide(kind, how):
    experiment = partial(workflows.wide, kind=kind, how=how)
    cases = {f"{count:,}": partial(experiment, count=count) for count in (100_000, 10_000)}
    label = f"{kind} `{'gather' if how == 'gather' else 'after='}`"
    rows = [row(f"{label}, time for each of 100,000", "µs", "each", *cases, at_most(SLOWDOWN))]
    if how == "after":
        cases["2,000 with 1 MiB each"] = partial(experiment, count=2000, characters=2**20 - 99)
    for case in [case for case in cases if case != "10,000"]:
        rows += [
            Row(
                f"{label} of {case}: the worker's memory",
                "MiB",
                Figure(case, "memory"),
                target=under(200),
            ),
            Row(
                f"{label} of {case}: another run's longest wait",
                "s",
                Figure(case, "delay"),
                target=under(1),
            ),
        ]
    return Measure(f"wide-{how}-{SUFFIXES[kind]}", cases, rows)


MEASURES = [
    *map(_steps, SUFFIXES),
    *map(_session_steps, SUFFIXES),
    *map(_steps_beside_last_release, SUFFIXES),
    *map(_drain_beside_waiting, SUFFIXES),
    *map(_idle_beside_waiting, SUFFIXES),
    *(_wide(kind, how) for how in ("gather", "after") for kind in SUFFIXES),
]
