from datetime import timedelta

import pytest

from flask_jobs import Fail, job_cancelled
from tests.support import driver


@pytest.fixture
def order():
    return []


@pytest.fixture
def step(jobs, order):
    @jobs.job
    def step(name):
        order.append(name)
        if name == "bad":
            raise Fail("as asked")

    return step


@pytest.mark.sqlite_only
def test_a_run_starts_only_once_all_of_its_parents_have_succeeded(shop, step, order, clock, drain):
    quick, slow = step.enqueue("quick"), step.using(delay="1h").enqueue("slow")
    joined = step.using(after=[quick, slow, slow], priority=9).enqueue("join")
    step.using(after=joined, priority=10).enqueue("last")
    drain()
    assert order == ["quick"]
    assert driver.reason(shop, joined.refresh()).runs == [slow.id]
    clock.now += timedelta(hours=1)
    drain()
    assert order == ["quick", "slow", "join", "last"]


@pytest.mark.sqlite_only
def test_a_failure_cancels_all_that_follows_however_long_the_chain(step, order, drain):
    chain = [step.enqueue("bad")]
    for _ in range(30):
        chain.append(step.using(after=chain[-1]).enqueue("never"))
    cancelled = []
    with job_cancelled.connected_to(lambda sender, run: cancelled.append(run)):
        drain()
    assert (order, cancelled) == (["bad"], chain[1:])
    assert chain[0].id in chain[1].refresh().error


@pytest.mark.sqlite_only
def test_cancelling_a_parent_cancels_its_child(step, shop):
    child = step.using(after=(parent := step.enqueue("first"))).enqueue("second")
    parent.cancel()
    assert (parent.state, child.refresh().state) == ("cancelled", "cancelled")


@pytest.mark.sqlite_only
def test_parents_that_have_already_ended_count_even_once_discarded(step, drain):
    good, bad = step.enqueue("good"), step.enqueue("bad")
    drain()
    assert step.using(after=[good, bad]).enqueue("never").state == "cancelled"
    good.refresh().discard()
    run = step.using(after=[good]).enqueue("next")
    drain()
    assert run.refresh().state == "succeeded"


@pytest.mark.sqlite_only
def test_a_delay_still_holds_once_the_parents_are_done(step, order, clock, drain):
    step.using(after=step.enqueue("first"), delay="1h").enqueue("second")
    drain()
    assert order == ["first"]
    clock.now += timedelta(hours=1)
    drain()
    assert order == ["first", "second"]


@pytest.mark.sqlite_only
def test_a_retried_child_waits_again_for_its_unfinished_parents(step, order, clock, drain):
    quick, slow = step.enqueue("quick"), step.using(delay="1h").enqueue("slow")
    child = step.using(after=[quick, slow]).enqueue("child")
    child.cancel()
    drain()
    assert child.retry()
    drain()
    assert order == ["quick"]
    clock.now += timedelta(hours=1)
    drain()
    assert order == ["quick", "slow", "child"]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_chain_that_is_retried_keeps_its_order(jobs, step, order, drain, at_once):
    chain = [step.enqueue(0)]
    for number in (1, 2):
        chain.append(step.using(after=chain[-1], priority=number).enqueue(number))
    chain[0].cancel()
    count = jobs.runs.retry_all(state="cancelled") if at_once else sum(r.retry() for r in chain)
    drain()
    assert (count, order) == (3, [0, 1, 2])


@pytest.mark.sqlite_only
def test_a_child_that_is_retried_first_waits_for_all_its_parents(step, order, drain):
    lost, slow = step.enqueue("lost"), step.using(delay="1h").enqueue("slow")
    child = step.using(after=[lost, slow]).enqueue("child")
    lost.cancel()
    child.retry()
    lost.retry()
    drain()
    assert order == ["lost"]
    slow.retry()
    drain()
    assert order == ["lost", "slow", "child"]


@pytest.mark.sqlite_only
def test_a_child_that_came_after_the_failure_also_waits_when_retried(step, order, drain):
    parent = step.enqueue("parent")
    parent.cancel()
    child = step.using(after=parent, priority=9).enqueue("child")
    assert parent.retry()
    assert child.retry()
    drain()
    assert order == ["parent", "child"]


def test_retrying_hundreds_at_once_keeps_their_order(jobs, step, order, drain):
    first, *_ = step.enqueue_many([(number,) for number in range(450)])
    step.using(after=first, priority=9).enqueue("child")
    jobs.runs.cancel_all(job="step")
    assert jobs.runs.retry_all(state="cancelled") == 451
    drain()
    assert order.index("child") > order.index(0)
    assert [name for name in order if name != "child"] == list(range(450))
