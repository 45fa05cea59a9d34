"""No async run commits or discards another's writes without a failure that says so."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from flask import g
from sqlalchemy import create_engine, insert, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from flask_jobs import job_finished

pytestmark = pytest.mark.sqlite_only

REFUSAL = "have shared a SQLAlchemy session"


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


@pytest.fixture
def one_thread():
    """Like `asyncio.to_thread`, when it gives every call to the same thread."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: asyncio.wrap_future(pool.submit(contextvars.copy_context().run, *call))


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
    "add": lambda sessions: sessions.add(Order(name="inner")),
    "execute": lambda sessions: sessions.execute(insert(Order).values(name="inner")),
    "bulk insert": lambda sessions: sessions.bulk_insert_mappings(Order, [{"name": "inner"}]),
    "connection": lambda sessions: sessions.connection().execute(select(Order)),
    "flush": lambda sessions: sessions.flush(),
    "commit": lambda sessions: sessions.commit(),
}


@pytest.mark.parametrize("use", USES)
def test_runs_that_use_one_session_both_fail_and_commit_nothing(engine, sessions, overlap, use):
    async def outer(pause):
        sessions.add(Order(name="outer"))
        await pause()
        sessions.commit()

    for run in overlap(outer, lambda: USES[use](sessions)):
        assert (run.state, run.attempts) == ("failed", 1)
        assert REFUSAL in run.error
    assert stored(engine) == []


@pytest.mark.parametrize("discard", ["rollback", "remove"])
def test_a_run_whose_writes_another_discards_cannot_commit_the_rest(
    engine, sessions, overlap, discard
):
    async def outer(pause):
        sessions.add(Order(name="first half"))
        await pause()
        sessions.add(Order(name="second half"))
        sessions.commit()

    run, _ = overlap(outer, getattr(sessions, discard))
    assert REFUSAL in run.error
    assert stored(engine) == []


def test_it_fails_even_if_it_never_uses_the_session_again(shop, sessions, overlap):
    remove_at_teardown(shop, sessions)

    async def outer(pause):
        with sessions.begin():
            sessions.add(Order(name="outer"))
            await pause()

    run, bystander = overlap(outer, lambda: None)
    assert REFUSAL in run.error
    assert bystander.state == "succeeded"


def test_a_run_whose_objects_another_detaches_fails(shop, sessions, overlap):
    remove_at_teardown(shop, sessions)

    async def outer(pause):
        sessions.add(order := Order(name="placed"))
        sessions.commit()
        await pause()
        order.name = "paid"
        sessions.commit()

    run, _ = overlap(outer, lambda: None)
    assert REFUSAL in run.error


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


@pytest.mark.parametrize("use", ["add", "execute"])
def test_what_an_earlier_run_left_uncommitted_is_not_committed(jobs, drain, engine, sessions, use):
    @jobs.job(attempts=1)
    async def gives_up():
        sessions.add(Order(name="half done"))
        sessions.flush()
        raise ConnectionError

    @jobs.job
    async def saves():
        USES[use](sessions)
        sessions.commit()

    gives_up.enqueue()
    run = saves.enqueue()
    drain()
    assert (run.refresh().error, stored(engine)) == (None, ["inner"])


def test_runs_may_take_turns_on_a_thread_but_not_leave_a_transaction_to_each_other(
    jobs, start_worker, engine, sessions, one_thread
):
    def save(name):
        sessions.add(Order(name=name))
        sessions.commit()

    @jobs.job
    async def inner(name):
        await one_thread(save, name)

    @jobs.job
    async def outer():
        await one_thread(save, "outer")
        in_turn = await (await inner.enqueue_async("in turn")).wait_async()
        await one_thread(sessions.add, Order(name="uncommitted"))
        refused = await (await inner.enqueue_async("refused")).wait_async()
        errors.extend([in_turn.error, refused.error])

    errors, run = [], outer.enqueue()
    start_worker()
    assert REFUSAL in run.wait(30).error
    assert errors == [None, run.error]
    assert stored(engine) == ["in turn", "outer"]


def test_a_receiver_cannot_commit_a_runs_writes(shop, engine, sessions, overlap):
    tried = []

    async def receive(app, run):
        tried.append(run)
        sessions.commit()

    async def outer(pause):
        sessions.add(Order(name="outer"))
        await pause()
        while not tried:
            await asyncio.sleep(0.01)

    with job_finished.connected_to(receive, shop):
        run, _ = overlap(outer, lambda: None)
    assert REFUSAL in run.error
    assert stored(engine) == []
