"""On PostgreSQL, a worker never waits for a transaction that the app keeps open."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs import Fail
from flask_jobs.client import after_commit
from flask_jobs.lifecycle import due_runs, fan_out_batches
from flask_jobs.model.runs import Ending
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from tests.support import driver
from tests.support.waiting import wait_until


@pytest.fixture
def database_url(postgres_url):
    """A transaction that waited for the test's open session would end with a `DatabaseError`."""
    return postgres_url


@pytest.fixture
def session(shop, database_url):
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with Session(engine) as session:
        yield session
    engine.dispose()


@pytest.fixture
def work(jobs):
    @jobs.job(keep=0)
    def work(is_fine=True):
        if not is_fine:
            raise Fail("as asked")

    return work


@pytest.mark.parametrize(("is_fine", "state"), [(True, "succeeded"), (False, "cancelled")])
def test_a_prerequisite_runs_and_is_kept_while_its_follower_is_uncommitted(
    shop, session, work, drain, is_fine, state
):
    first = work.enqueue(is_fine)
    follower = work.using(after=first, session=session, keep="1d").enqueue()
    drain()
    assert first.refresh().finished
    driver.delete_expired(shop)

    session.commit()
    driver.delete_expired(shop)
    drain()
    assert follower.refresh().state == state


def test_a_follower_that_a_session_is_debouncing_is_released_after_the_commit(
    session, work, start_worker
):
    first = work.using(keep="1d").enqueue()
    debounced = work.using(after=first, debounce=0.01, keep="1d")
    follower = debounced.enqueue()
    assert debounced.using(session=session).enqueue() == follower
    start_worker()
    assert first.wait(30).state == work.using(keep="1d").enqueue().wait(30).state == "succeeded"
    assert follower.refresh().state == "queued"
    session.commit()
    assert follower.wait(30).state == "succeeded"


def test_a_prerequisite_that_a_session_is_debouncing_is_looked_at_later(shop, session, work):
    debounced = work.using(debounce="1h", session=session)
    work.using(after=debounced.enqueue(), session=session).enqueue()
    session.commit()
    debounced.enqueue()
    write = shop.extensions["jobs"].database.write
    assert write(fan_out_batches.work) is None
    session.commit()
    assert (write(fan_out_batches.work), write(fan_out_batches.work)) == ([], None)


@pytest.mark.parametrize("options", [{}, {"expires": "1h"}, {"debounce": 1e-6}])
def test_a_call_that_just_misses_its_duplicate_leaves_it_unlocked(
    shop, session, work, postgres, options
):
    client, merging = shop.extensions["jobs"], work.using(unique=True, **options)
    first = merging.enqueue()
    client.database.write(due_runs.expire_and_promote)
    enqueue = copy_context().run, merging.using(session=session).enqueue

    def claim_while_it_waits(db):
        claimed = Claimer(client, "a worker").claim(db, Capacity(1))
        second = pool.submit(*enqueue)
        wait_until(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))
        return claimed, second

    with ThreadPoolExecutor(1) as pool:
        [claimed], second = client.database.write(claim_while_it_waits)
        assert second.result(30) != first
    driver.end(client, [claimed], Ending.SUCCEEDED)
    assert first.refresh().state == "succeeded"


def test_a_cancel_does_not_wait_for_its_own_session(shop, session, work, drain, monkeypatch):
    monkeypatch.setattr(after_commit, "_PATIENCE", 0.05)
    first = work.enqueue()
    merging = work.using(after=first, unique=True)
    follower, other = merging.enqueue(), work.using(after=first).enqueue()
    merging.using(session=session).enqueue()
    assert first.cancel()
    assert (follower.refresh().state, other.refresh().state) == ("queued", "cancelled")
    count = "SELECT count(*) FROM flask_jobs.fan_outs"
    assert shop.extensions["jobs"].database.read(lambda db: db.value(count)) == 1
    session.commit()
    drain()
    assert follower.refresh().state == "cancelled"


def test_a_new_follower_leaves_alone_one_that_awaits_a_retry(session, work, drain):
    retried = work.using(after=(first := work.enqueue(False))).enqueue()
    drain()
    assert retried.retry()
    new = work.using(after=first, session=session).enqueue()
    session.commit()
    drain()
    assert (retried.refresh().state, new.refresh().state) == ("queued", "cancelled")


def test_a_follower_does_not_wait_for_a_session_that_debounces_its_prerequisite(
    session, work, drain
):
    first = work.using(debounce="1h").enqueue()
    work.using(debounce="1h", session=session).enqueue()
    follower = work.using(after=first).enqueue()
    session.commit()
    first.retry()
    drain()
    assert follower.refresh().state == "succeeded"
