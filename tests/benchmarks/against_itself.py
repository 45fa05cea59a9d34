"""The measures that set Flask-Jobs under load beside itself without, with sizes and targets."""

from functools import partial

from tests.benchmarks.databases import POSTGRESQL, SQLITE
from tests.benchmarks.experiments import async_runs, growth, recovery, snapshots, throughput, web
from tests.benchmarks.model import Figure, Measure, Row, at_least, at_most, under
from tests.benchmarks.systems import OURS, RELEASED, WITHOUT_STATS

SLOWDOWN = 1.3
SUFFIXES = {SQLITE: "sqlite", POSTGRESQL: "postgres"}
_GROWTHS = {
    "history": ("finished runs", 1_000_000),
    "waiting": ("waiting runs", 1_000_000),
    "schedules": ("schedules", 100_000),
}


def row(label, unit, figure, case, baseline, target=None):
    return Row(label, unit, Figure(case, figure), Figure(baseline, figure), target)


def _processes():
    experiment = partial(throughput.drain, system=OURS, kind=POSTGRESQL, count=50_000)
    counts = {"1 process": 1} | {f"{count} processes": count for count in (2, 4, 8)}
    baseline, *others = counts
    return Measure(
        "processes",
        {case: partial(experiment, processes=count) for case, count in counts.items()},
        [row(f"PostgreSQL drain, {c}", "runs/s", "rate", c, baseline, at_least(1)) for c in others],
    )


def _beside_last_release(name, label, experiment):
    return Measure(
        f"release-{name}",
        {system: partial(experiment, system=system) for system in (OURS, RELEASED)},
        [row(label, "runs/s", "rate", OURS, RELEASED, at_least(1))],
    )


def _releases():
    for kind, suffix in SUFFIXES.items():
        experiment = partial(throughput.drain, kind=kind, count=50_000)
        yield _beside_last_release(suffix, f"{kind} drain, beside the last release", experiment)
    experiment = partial(
        throughput.drain_spread, kind=POSTGRESQL, count=5_000, over="limited keys", parts=1_000
    )
    label = "PostgreSQL drain of a job with `concurrency` and 1,000 keys"
    yield _beside_last_release("keys", label, experiment)


def _old_snapshot():
    experiment = partial(snapshots.server_time, runs=100_000, singles=200)
    label = "PostgreSQL's CPU for a single run, once 100,000 have run under an old snapshot"
    figures = Figure("snapshot", "after"), Figure("snapshot", "before")
    return Measure(
        "old-snapshot", {"snapshot": experiment}, [Row(label, "ms", *figures, at_most(3))]
    )


def _upgrade(kind):
    experiment = partial(growth.upgrade, kind=kind, runs=1_000_000)
    label = f"{kind}, upgrading 1,000,000 finished runs of the last release"
    return Measure(
        f"upgrade-{SUFFIXES[kind]}",
        {"upgrade": experiment},
        [Row(label, "s", Figure("upgrade", "seconds"), is_headline=True)],
        by_name_only=True,
    )


def _stats_cost(kind):
    experiment = partial(throughput.drain, kind=kind, count=50_000)
    label = f"{kind} drain, keeping the admin's statistics"
    return Measure(
        f"stats-{SUFFIXES[kind]}",
        {system: partial(experiment, system=system) for system in (OURS, WITHOUT_STATS)},
        [row(label, "runs/s", "rate", OURS, WITHOUT_STATS, at_least(0.95))],
    )


def _request_cost():
    experiment = partial(web.request_cost, seconds=2)
    label = "Cost added to a trivial request"
    return Measure(
        "request-cost",
        {mode: partial(experiment, mode=mode) for mode in ("timer", "request", "control")},
        [
            Row(
                f"{label}, timer mode",
                "%",
                Figure("timer", "cost"),
                target=under(2),
                is_headline=True,
            ),
            Row(f"{label}, request mode", "%", Figure("request", "cost"), target=under(5)),
            Row(f"{label}, by nothing (the method's error)", "%", Figure("control", "cost")),
        ],
    )


def _request_times(kind):
    experiment = partial(web.request_times, kind=kind, seconds=3)
    label = f"Web request while its process drains, {kind}"
    return Measure(
        f"request-draining-{SUFFIXES[kind]}",
        {case: partial(experiment, draining=case == "draining") for case in ("draining", "idle")},
        [
            *(row(f"{label}, {p}", "ms", p, "draining", "idle") for p in ("p50", "p99")),
            Row(f"Drain meanwhile, {kind}", "runs/s", Figure("draining", "rate")),
        ],
    )


def _full_key(kind, waiting=100_000):
    experiment = partial(throughput.drain_past_full_key, kind=kind, count=1_000)
    label = f"{kind} drain of other keys, while one has {waiting:,} waiting runs"
    cases = {"many waiting": waiting, "none waiting": 0}
    return Measure(
        f"full-key-{SUFFIXES[kind]}",
        {case: partial(experiment, waiting=count) for case, count in cases.items()},
        [row(label, "runs/s", "rate", *cases, at_least(1 / SLOWDOWN))],
    )


def _growth(kind, what):
    things, size = _GROWTHS[what]
    experiment = partial(growth.grown, kind=kind, what=what, runs=10_000, slots=500)
    cases = {f"{count:,} {things}": count for count in (size, size // 10)}
    large, lateness = f"with {size:,} {things}", Figure(f"{size:,} {things}", "p99")
    return Measure(
        f"growth-{SUFFIXES[kind]}-{what}",
        {case: partial(experiment, size=count) for case, count in cases.items()},
        [
            row(f"{kind} drain {large}", "runs/s", "rate", *cases, at_least(1 / SLOWDOWN)),
            Row(f"{kind} slot lateness {large}, p99", "ms", lateness, target=under(10)),
        ],
        by_name_only=kind == POSTGRESQL,
    )


def _recovery(kind):
    experiment = partial(recovery.after_kill, kind=kind)
    bounds = {"a live sibling": 1, "a replacement, from its start": 2}
    return Measure(
        f"recovery-{SUFFIXES[kind]}",
        {case: partial(experiment, has_sibling="sibling" in case) for case in bounds},
        [
            Row(
                f"{kind} recovery from `kill -9`, by {case}",
                "s",
                Figure(case, "seconds"),
                target=under(bound),
                is_headline="sibling" in case,
            )
            for case, bound in bounds.items()
        ],
    )


def _async_runs(kind, count=500):
    label = f"{kind}, {count} async runs that each await a 1 s call"
    bounds = {"seconds": ("s", 3), "threads": ("threads", 20), "memory": ("MiB", 100)}
    return Measure(
        f"async-{SUFFIXES[kind]}",
        {"at once": partial(async_runs.awaiting, kind=kind, count=count, seconds=1)},
        [
            Row(f"{label}: {name}", unit, Figure("at once", name), target=under(bound))
            for name, (unit, bound) in bounds.items()
        ],
    )


MEASURES = [
    *map(_async_runs, SUFFIXES),
    *map(_recovery, SUFFIXES),
    *_releases(),
    _old_snapshot(),
    *map(_upgrade, SUFFIXES),
    _processes(),
    *map(_stats_cost, SUFFIXES),
    _request_cost(),
    *map(_request_times, SUFFIXES),
    *map(_full_key, SUFFIXES),
    *(_growth(kind, what) for kind in SUFFIXES for what in _GROWTHS),
]
