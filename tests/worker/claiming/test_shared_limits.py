"""`jobs.limit`: limits that several jobs share."""

from collections import Counter
from datetime import timedelta

import pytest

from flask_jobs import InvalidValue, JobScheduler, current_run
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from tests.support import driver
from tests.support.waiting import wait_until


def declare(jobs, names, **options):
    return [jobs.job(lambda: None, name=name, **options) for name in names]


@pytest.fixture
def finish(shop):
    def finish(claimed):
        driver.end(shop, claimed)

    return finish


def test_a_run_needs_room_in_all_of_its_limits(jobs, claim, finish, clock):
    provider = jobs.limit("provider", concurrency=5, rate="8/m")
    jobs.limit("tenant", concurrency=2, per_key=True)
    sharing = declare(jobs, "abc", limits=[provider, "tenant"])
    for job in sharing:
        for tenant in "wxyz":
            job.using(key=tenant).enqueue_many([()] * 3)

    first = claim(20)
    assert len(first) == 5
    assert max(Counter(run.key for run in first).values()) == 2
    assert claim(20, worker="another") == []
    finish(first)
    second = claim(20)
    assert len(second) == 3
    finish(second)
    assert claim(20) == []
    clock.now += timedelta(seconds=61)
    assert len(claim(20)) == 5


def test_a_run_that_one_limit_holds_takes_nothing_from_another(jobs, claim):
    wide, narrow = jobs.limit("wide", rate="3/h"), jobs.limit("narrow", concurrency=1)
    declare(jobs, "a", limits=[wide, narrow])[0].enqueue_many([()] * 9)
    assert [len(claim(9)) for _ in range(3)] == [1, 0, 0]
    declare(jobs, "b", limits=[wide])[0].enqueue_many([()] * 9)
    assert len(claim(9)) == 2


def test_the_jobs_take_turns_although_one_is_in_a_busy_queue(jobs, claim, finish):
    limits = [jobs.limit("provider", concurrency=1)]
    declare(jobs, ["busy"])[0].enqueue_many([()] * 30)
    declare(jobs, "a", limits=limits)[0].enqueue_many([()] * 9)
    declare(jobs, "b", limits=limits, queue="quiet")[0].enqueue_many([()] * 9)
    started = Counter()
    for _ in range(8):
        finish(claimed := claim(3))
        started.update(run.job for run in claimed)
    assert started == {"a": 4, "b": 4, "busy": 16}


def test_it_counts_the_runs_of_another_app_and_not_those_that_wait(
    jobs, claim, drain, make_app, database_url
):
    limit = jobs.limit("provider", concurrency=1)
    waits = jobs.job(lambda: current_run.wait_for("never"), name="waits", limits=[limit]).enqueue()
    drain()
    assert waits.refresh().record.is_waiting

    other_jobs = JobScheduler()
    [theirs] = declare(other_jobs, "t", limits=[other_jobs.limit("provider", concurrency=1)])
    other = make_app(database_url, other_jobs)
    with other.app_context():
        theirs.enqueue()
    client = other.extensions["jobs"]
    assert client.database.write(Claimer(client, "theirs").claim, Capacity(1))
    declare(jobs, "a", limits=[limit])[0].enqueue()
    assert claim(1) == []


def test_a_full_limit_ends_the_search_through_keys(jobs, shop):
    [job] = declare(jobs, "a", limits=[jobs.limit("provider", concurrency=1)])
    for key in range(200):
        job.using(key=key).enqueue()
    claimer = Claimer(client := shop.extensions["jobs"], "a worker")
    assert len(client.database.write(claimer.claim, Capacity(4))) == 1
    assert claimer.search_goes_on_at == float("inf")


def test_a_waiting_run_names_its_limit(jobs, shop, start_worker):
    provider = jobs.limit("provider", rate="2/h")
    tenant = jobs.limit("tenant", concurrency=1, per_key=True)
    job = jobs.job(lambda: current_run.sleep(60), name="call", limits=[provider, tenant])
    runs = [job.using(key=key).enqueue() for key in "aab"]
    start_worker()
    wait_until(lambda: jobs.runs.count(state="running") == 2)
    runs.append(job.using(key="c").enqueue())
    by_key, by_rate = (driver.reason(shop, runs[n]) for n in (1, 3))
    jobs.runs.cancel_all()
    assert (by_key.text, by_key.runs) == (
        "It waits for the limit 'tenant', which is at its concurrency of 1 with the key 'a'.",
        [runs[0].id],
    )
    assert by_rate.text == "It waits for the limit 'provider', which is at its rate of 2/h."


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda jobs: jobs.limit("other"), "a concurrency or a rate"),
        (lambda jobs: jobs.limit("other", rate="fast"), "rate"),
        (lambda jobs: jobs.limit("provider", concurrency=2), "two limits are called"),
        (lambda jobs: jobs.job(limits=["provdier"]), "Did you mean 'provider'"),
        (lambda jobs: jobs.job(limits=[5]), "what jobs.limit has returned"),
    ],
)
def test_a_mistake_fails_as_it_is_declared(jobs, mistake, words):
    jobs.limit("provider", concurrency=1)
    with pytest.raises(InvalidValue, match=words):
        mistake(jobs)
