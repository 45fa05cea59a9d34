"""Many worker processes on one database. The jobs' own ledger is the judge."""

from collections import Counter, defaultdict
from itertools import accumulate

import pytest

from tests.support import driver
from tests.support.waiting import wait_until

APP = """
from flask_jobs.execution.claim import current_claim

def spend(job, seconds):
    began = time.time()
    time.sleep(seconds)
    claimed = current_claim.get().run.started_at
    note(job, run=current_run.id, key=current_run.meta.get("key"), began=began, claimed=claimed)

@jobs.job
def plain(number):
    note("plain", number=number)

@jobs.job(concurrency=3)
def narrow():
    spend("narrow", 0.03)

@jobs.job(rate="10/s")
def paced():
    spend("paced", 0)

@jobs.job
def step(fails=False):
    spend("step", 0.005)
    if fails:
        raise Fail("as asked")

@jobs.cron("* * * * * *", catch_up="all")
def tick():
    note("tick", slot=current_run.scheduled_for.timestamp())
"""


def start_fleet(project, size):
    workers = [project.worker() for _ in range(size)]
    client = project.app.app.extensions["jobs"]
    wait_until(lambda: len(driver.status(client).workers) == size, 90)
    return workers


def enqueue_by_key(job, counts):
    return [
        run
        for key, count in counts.items()
        for run in job.using(key=key, meta={"key": key}).enqueue_many([()] * count)
    ]


def by_key(notes):
    found = defaultdict(list)
    for note in notes:
        found[note.key].append(note)
    return found


def most_at_once(notes):
    edges = sorted(edge for note in notes for edge in ((note.began, 1), (note.at, -1)))
    return max(accumulate(change for _, change in edges))


def assert_within_rate(notes, count):
    """A run starts between its claim and its job's first line, however busy the machine is.

    So no second may hold more than `count` such spans whole.
    """
    for first in (note.claimed for note in notes):
        assert sum(first <= n.claimed and n.began < first + 0.999 for n in notes) <= count


def finish(runs):
    return Counter(run.wait(120).state for run in reversed(runs))


@pytest.mark.timeout(300)
def test_eight_workers_lose_nothing_double_nothing_and_pass_no_limit(make_project, postgres_url):
    with make_project(postgres_url) as project:
        project.write(APP)
        workers, app = start_fleet(project, 8), project.app
        narrow = enqueue_by_key(app.narrow, {None: 100, "a": 100, "b": 50})
        paced = enqueue_by_key(app.paced, {None: 40, "a": 40, "b": 20})
        for start in range(0, 10_000, 1000):
            app.plain.enqueue_many([(number,) for number in range(start, start + 1000)])
        assert finish(narrow + paced) == {"succeeded": 350}
        wait_until(lambda: not project.jobs.runs.list(job="plain", state="queued", limit=1), 200)
        project.wait("plain", 10_000)
        project.wait("tick", 5)
        assert [worker.terminate() for worker in workers] == [0] * 8
        for state in ("running", "failed"):
            assert not project.jobs.runs.list(state=state)

    plain = project.notes("plain")
    assert sorted(note.number for note in plain) == list(range(10_000))
    assert {note.pid for note in plain} == {worker.pid for worker in workers}
    slots = [note.slot for note in project.notes("tick")]
    assert slots == [slots[0] + second for second in range(len(slots))]
    assert (len(project.notes("narrow")), len(project.notes("paced"))) == (250, 100)
    assert max(map(most_at_once, by_key(project.notes("narrow")).values())) == 3
    for notes in by_key(project.notes("paced")).values():
        assert_within_rate(notes, 10)
    assert [worker.output for worker in workers] == [""] * 8


def test_limits_chains_and_fan_in_hold_while_workers_race(postgres_project):
    project = postgres_project
    project.write(APP)
    workers, app = start_fleet(project, 4), project.app
    narrow = enqueue_by_key(app.narrow, {"a": 60, "b": 60})
    paced = enqueue_by_key(app.paced, {"a": 25, "b": 25})
    parents = {}
    for _ in range(10):  # Each is enqueued while its parents may be finishing.
        layer = []
        for width in (1, 1, 8, 1, 3):
            above, layer = layer, app.step.using(after=layer).enqueue_many([()] * width)
            parents |= dict.fromkeys(layer, above)
    doomed = app.step.using(after=[*layer, app.step.enqueue(fails=True)]).enqueue()
    assert finish([*parents, *narrow, *paced]) == {"succeeded": 310}
    assert app.step.using(after=[doomed]).enqueue().wait(30).state == "cancelled"

    steps = {note.run: note for note in project.notes("step")}
    assert len(steps) == len(project.notes("step")) == len(parents) + 1
    for run, above in parents.items():
        assert all(steps[parent.id].at <= steps[run.id].began for parent in above)
    assert max(map(most_at_once, by_key(project.notes("narrow")).values())) == 3
    assert most_at_once(project.notes("narrow")) > 3  # A full key does not hold up the other.
    for notes in by_key(project.notes("paced")).values():
        assert_within_rate(notes, 10)
    assert not any("held up" in worker.output for worker in workers)
