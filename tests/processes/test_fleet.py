"""Many worker processes on one database. The jobs' own ledger is the judge."""

from collections import Counter, defaultdict
from itertools import accumulate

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
    note("admitted")
    wait_for("full")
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


def test_workers_that_race_double_nothing_and_keep_to_limits_and_order(
    postgres_project,
):
    project = postgres_project
    project.write(APP)
    workers, app = start_fleet(project, 4), project.app
    narrow = enqueue_by_key(app.narrow, {"a": 60, "b": 60})
    project.wait("admitted", 6)  # A full key does not hold up the other.
    project.open("full")
    paced = enqueue_by_key(app.paced, {"a": 25, "b": 25})
    plain = app.plain.enqueue_many([(number,) for number in range(2000)])
    parents = {}
    for _ in range(10):  # Each is enqueued while its parents may be finishing.
        layer = []
        for width in (1, 1, 8, 1, 3):
            above, layer = layer, app.step.using(after=layer).enqueue_many([()] * width)
            parents |= dict.fromkeys(layer, above)
    doomed = app.step.using(after=[*layer, app.step.enqueue(fails=True)]).enqueue()
    assert finish([*parents, *narrow, *paced]) == {"succeeded": 310}
    wait_until(lambda: project.jobs.runs.count(job="plain", state="succeeded") == len(plain))
    assert app.step.using(after=[doomed]).enqueue().wait(30).state == "cancelled"

    assert sorted(note.number for note in project.notes("plain")) == list(range(len(plain)))
    slots = [note.slot for note in project.notes("tick")]
    assert slots == [slots[0] + second for second in range(len(slots))]
    steps = {note.run: note for note in project.notes("step")}
    assert len(steps) == len(project.notes("step")) == len(parents) + 1
    for run, above in parents.items():
        assert all(steps[parent.id].at <= steps[run.id].began for parent in above)
    assert max(map(most_at_once, by_key(project.notes("narrow")).values())) <= 3
    for notes in by_key(project.notes("paced")).values():
        assert_within_rate(notes, 10)
    assert not any("held up" in worker.output for worker in workers)
