"""On PostgreSQL, a worker never waits for a transaction that the app keeps open."""

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs import Fail
from flask_jobs.lifecycle import fan_out_batches, pruning
from flask_jobs.store import database


@pytest.fixture
def database_url(postgres_url, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0.01)
    return f"{postgres_url}?options=-c%20lock_timeout%3D100"  # A wait becomes an error.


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
    shop.extensions["jobs"].database.write(pruning.delete_expired)

    session.commit()
    shop.extensions["jobs"].database.write(pruning.delete_expired)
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
