"""No async run can commit or discard another's writes through a session of the thread."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest
from flask import g
from sqlalchemy import create_engine, insert, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from flask_jobs import Fail, job_finished

pytestmark = pytest.mark.sqlite_only

REFUSAL = "cannot use a scoped_session that goes by the thread"


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'orders.sqlite3'}")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def sessions(engine):
    """One that goes by the thread."""
    return scoped_session(sessionmaker(engine))


def stored(engine):
    with engine.connect() as connection:
        return sorted(connection.scalars(select(Order.name)))


def remove_at_teardown(app, sessions):
    app.teardown_appcontext(lambda error: sessions.remove())


@pytest.fixture
def overlap(jobs, start_worker):
    """Run `inner` from start to end while `outer(pause)` awaits `pause()`. Returns both runs."""

    def overlap(outer, inner):
        runs = SimpleNamespace()

        async def pause():
            runs.inner = await inner_job.enqueue_async()
            await runs.inner.wait_async()

        @jobs.job
        async def outer_job():
            await outer(pause)

        @jobs.job
        async def inner_job():
            inner()

        runs.outer = outer_job.enqueue()
        start_worker()
        return runs.outer.wait(30), runs.inner.wait(30)

    return overlap


USES = {
    "add": lambda sessions: sessions.add(Order(name="placed")),
    "add to its session": lambda sessions: sessions().add(Order(name="placed")),
    "execute": lambda sessions: sessions.execute(insert(Order).values(name="placed")),
    "bulk insert": lambda sessions: sessions.bulk_insert_mappings(Order, [{"name": "placed"}]),
    "connection": lambda sessions: sessions.connection().execute(select(Order)),
    "read": lambda sessions: sessions.get(Order, 1),
    "begin": lambda sessions: sessions.begin(),
}


@pytest.mark.parametrize("use", USES)
def test_each_use_is_refused_even_with_no_other_run_about(jobs, drain, engine, sessions, use):
    @jobs.job
    async def save():
        with suppress(Fail):
            USES[use](sessions)
        USES[use](sessions)

    runs = save.enqueue_many([(), ()])
    drain()
    for run in runs:
        assert (run.refresh().state, run.attempts) == ("failed", 1)
        assert REFUSAL in run.error
    assert stored(engine) == []


def test_a_scope_that_a_later_job_makes_is_refused_too(jobs, drain, engine, sessions):
    @jobs.job
    async def first():
        with sessions.session_factory.begin() as session:
            session.add(Order(name="first"))

    @jobs.job
    async def later():
        scoped_session(sessions.session_factory).add(Order(name="later"))

    first.enqueue()
    run = later.enqueue()
    drain()
    assert REFUSAL in run.refresh().error
    assert stored(engine) == ["first"]


def test_it_may_be_used_on_a_thread_or_in_an_isolated_job(jobs, drain, engine, sessions):
    def save(name):
        sessions.add(Order(name=name))
        sessions.commit()

    @jobs.job
    async def passes_it_on():
        await asyncio.to_thread(save, "to_thread")

    @jobs.job(isolated=True)
    async def isolated():
        save("isolated")

    jobs.job(save).enqueue("plain")
    passes_it_on.enqueue()
    isolated.enqueue()
    drain()
    assert stored(engine) == ["isolated", "plain", "to_thread"]


def test_a_session_that_goes_by_the_app_context_is_each_runs_own(shop, engine, overlap):
    sessions = scoped_session(sessionmaker(engine), scopefunc=lambda: g._get_current_object())
    remove_at_teardown(shop, sessions)

    async def outer(pause):
        sessions.add(Order(name="outer"))
        await pause()
        await asyncio.to_thread(sessions.commit)

    runs = overlap(outer, sessions.rollback)
    assert [run.error for run in runs] == [None, None]
    assert stored(engine) == ["outer"]


def test_a_receiver_is_refused_since_a_runs_teardown_would_discard_its_writes(
    jobs, shop, drain, engine, sessions, caplog
):
    async def receive(app, run):
        sessions.add(Order(name="received"))
        sessions.commit()

    @jobs.job
    async def idle(): ...

    with job_finished.connected_to(receive, shop):
        idle.enqueue()
        drain()
    assert REFUSAL in caplog.text
    assert stored(engine) == []
