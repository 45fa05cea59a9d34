"""The measures that set Flask-Jobs beside its peers, with their sizes and targets."""

from functools import partial

from tests.benchmarks.databases import POSTGRESQL, SQLITE
from tests.benchmarks.experiments import idling, latency, throughput
from tests.benchmarks.model import Figure, Measure, Row, at_least, at_most, under
from tests.benchmarks.systems import BY_COMMAND, HUEY_BY_COMMAND, OURS

KINDS = (SQLITE, POSTGRESQL)


def _rate_row(label, peer, factor, chart_label, figure="rate", *, is_headline=False):
    ours, other = Figure(OURS, figure), Figure(peer, figure)
    target = at_least(factor)
    return Row(
        label, "runs/s", ours, other, target, chart_label=chart_label, is_headline=is_headline
    )


def _drain(name, kind, count, jobs, factors, **options):
    experiment = partial(throughput.drain, kind=kind, count=count, **options)
    label = f"{kind} drain, {count:,} {jobs}"
    short = f"{kind} drain{', 1 to 10 ms jobs' if options else ''}"
    return Measure(
        name,
        {system: partial(experiment, system=system) for system in (OURS, *factors)},
        [
            _rate_row(label, peer, factor, short, is_headline=True)
            for peer, factor in factors.items()
        ],
    )


def _drain_by_command():
    experiment = partial(throughput.drain, kind=SQLITE, count=20_000)
    cases = {s: partial(experiment, system=s) for s in (BY_COMMAND, HUEY_BY_COMMAND)}
    label = "SQLite drain, 20,000 no-op runs, each library's command with its defaults"
    figures = (Figure(system, "rate") for system in cases)
    row = Row(label, "runs/s", *figures, at_least(2), is_headline=True)
    return Measure("drain-by-command", cases, [row])


def _enqueue(singles=5_000, batch=20_000):
    experiment = partial(throughput.enqueue, singles=singles, batch=batch)
    one, many = "SQLite `enqueue`, one at a time", f"SQLite `enqueue_many` of {batch:,}"
    return Measure(
        "enqueue",
        {system: partial(experiment, system=system) for system in (OURS, "huey")},
        [
            _rate_row(one, "huey", 0.9, "SQLite enqueue", "enqueue", is_headline=True),
            _rate_row(many, "huey", 5, "SQLite enqueue_many", "enqueue_many", is_headline=True),
        ],
    )


def _start(name, where, kinds, *, same_process):
    experiment = partial(latency.enqueue_to_start, count=200, same_process=same_process)
    cases = {kind: partial(experiment, system=OURS, kind=kind) for kind in kinds}
    cases["Procrastinate"] = partial(experiment, system="Procrastinate", kind=POSTGRESQL)
    rows = [
        Row(
            f"Enqueue to start, {where}, {kind}, {p}",
            "ms",
            Figure(kind, p),
            Figure("Procrastinate", p),
            at_most(1),
            chart_label=f"{kind} enqueue to start, {p}" * (not same_process),
            is_headline=same_process and p == "p50",
        )
        for kind in kinds
        for p in ("p50", "p99")
    ]
    return Measure(name, cases, rows)


def _start_after_idling():
    experiment = partial(latency.enqueue_after_idling, seconds=60, workers=8)
    label = "Enqueue to start, across processes, SQLite, after a minute idle: our p99, their p50"
    return Measure(
        "start-after-idle",
        {system: partial(experiment, system=system) for system in (OURS, "huey")},
        [Row(label, "ms", Figure(OURS, "p99"), Figure("huey", "p50"), under(0.5))],
        mostly_waits=True,
    )


def _slots():
    experiment = partial(latency.slots, count=200)
    cases = {kind: partial(experiment, system=OURS, kind=kind) for kind in KINDS}
    cases["APScheduler"] = partial(experiment, system="APScheduler", kind=None)
    rows = [
        Row(f"Slot lateness, {kind}, p99", "ms", Figure(kind, "p99"), target=under(10))
        for kind in KINDS
    ]
    rows.append(
        Row("Slot lateness, APScheduler in memory, p99", "ms", Figure("APScheduler", "p99"))
    )
    return Measure("slots", cases, rows)


def _idle():
    experiment = partial(idling.idle, seconds=60)
    cases = {kind: partial(experiment, system=OURS, kind=kind) for kind in KINDS}
    cases["Procrastinate"] = partial(experiment, system="Procrastinate", kind=POSTGRESQL)
    cases["bare Flask"] = partial(experiment, system="bare Flask", kind=None)
    peer, bare = Figure("Procrastinate", "cpu"), Figure("bare Flask", "memory")
    cpu = [Row(f"Idle CPU, {k}", "%", Figure(k, "cpu"), peer, at_most(2)) for k in KINDS]
    memory = [
        Row(
            f"Idle memory, {k}",
            "MiB",
            Figure(k, "memory"),
            bare,
            target,
            by_excess=True,
            is_headline=True,
        )
        for k, target in ((SQLITE, at_most(20)), (POSTGRESQL, None))
    ]
    return Measure("idle", cases, cpu + memory, mostly_waits=True)


MEASURES = [
    _drain("drain-sqlite", SQLITE, 20_000, "no-op runs", {"huey": 3}),
    _drain("drain-sleeping", SQLITE, 2_000, "runs that sleep 1 to 10 ms", {"huey": 1}, sleeps=True),
    _drain_by_command(),
    _enqueue(),
    _drain(
        "drain-postgres", POSTGRESQL, 10_000, "no-op runs", {"PgQueuer": 1.4, "Procrastinate": 7}
    ),
    _start("start-same-process", "same process", KINDS, same_process=True),
    _start("start-postgres", "across processes", [POSTGRESQL], same_process=False),
    _start_after_idling(),
    _slots(),
    _idle(),
]
