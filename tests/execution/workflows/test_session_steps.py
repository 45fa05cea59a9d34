"""`using(session=)`: a step's rows exist exactly once, wherever its worker dies or freezes."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from flask_jobs import Fail, StepFailed, current_run, job_cancelled
from flask_jobs.client import operations
from flask_jobs.client.outbox.moving import Sweeper
from flask_jobs.execution import thread
from flask_jobs.execution.claim import Claim
from flask_jobs.store import markers
from flask_jobs.testing import JobTester
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from tests.support import driver
from tests.support.shops import LAYOUTS
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.parametrize("make_shop", [("sqlite", "sqlite")], indirect=True)
on_servers = pytest.mark.parametrize(
    "make_shop", [("postgresql", "the same"), ("mariadb", "sqlite")], indirect=True, ids=str
)


class Death(BaseException):
    """Ends an attempt of which nothing more is stored."""


class Store:
    def __init__(self, shop):
        self.shop, self.db, self.client = shop, shop.db, shop.client
        self.Row = shop.models[0]
        self.calls = 0
        self.other = shop.db.session.session_factory()

    def reserve(self, label="a") -> int:
        self.calls += 1
        self.db.session.add(self.Row(label=label))
        return self.db.session.scalar(sa.select(sa.func.max(self.Row.id)))

    def step(self, function=None, name="reserve", **options):
        with_session = current_run.using(session=self.db.session, **options)
        return with_session.step(name, function or self.reserve)

    def job(self, function=None, **options):
        return self.shop.jobs.job(name="order", retry_in=0, **options)(function or self.step)

    def rows(self, model=None):
        with self.db.session.session_factory() as session:
            return session.scalars(sa.select((model or self.Row).id)).all()

    def count_markers(self):
        with self.db.engine.connect() as connection:
            return len(connection.execute(markers.TABLE.on(connection).select()).all())

    def drain(self):
        worker = driver.inline_worker(self.client)
        while worker.step() is not None:
            pass

    def claim(self):
        """For a worker that has no heartbeat, so that `rescue` takes the run from it."""
        [run] = self.client.database.write(Claimer(self.client, "lost").claim, Capacity(1))
        return Claim(self.client, run)

    def rescue(self):
        driver.rescue(self.client)

    @contextmanager
    def at(self, moment, action):
        """Do it once, at this event of the session that has called `reserve`."""
        calls, done = self.calls, []

        def once(*_):
            if self.calls > calls and not done:
                done.append(True)
                action()

        sa.event.listen(self.db.session, moment, once)
        yield
        sa.event.remove(self.db.session, moment, once)
        assert done

    def die_at(self, moment):
        def die():
            raise Death

        with self.at(moment, die):
            thread.execute(self.claim())
        self.rescue()


@pytest.fixture
def store(make_shop):
    return Store(make_shop(binds=2))


def test_rows_exist_once_after_a_death_on_either_side_of_the_commit(store):
    order = store.job()
    for moment, calls in [("after_flush", 2), ("before_commit", 2), ("after_transaction_end", 2)]:
        run, before, store.calls = order.enqueue(), store.rows(), 0
        store.die_at(moment)
        store.drain()
        assert (store.rows(), store.calls) == ([*before, run.refresh().result], calls), moment

    run, before, store.calls = order.enqueue(), store.rows(), 0
    with store.at("after_commit", store.rescue):
        thread.execute(store.claim())
    assert [step.state for step in run.steps()] == ["committing"]
    store.drain()
    assert (store.rows(), store.calls) == ([*before, run.refresh().result], 1)


@pytest.mark.parametrize("make_shop", LAYOUTS[:2] + LAYOUTS[-2:-1], indirect=True, ids=str)
def test_a_listener_knows_whether_a_step_had_committed_when_its_worker_died(store):
    order, seen = store.job(), []

    @store.shop.jobs.on(job_cancelled, of=order)
    def release(run):
        seen.append([step.result for step in run.steps() if step.state == "succeeded"])

    run = order.enqueue()
    store.die_at("before_commit")
    run.cancel()
    store.drain()
    run = order.enqueue()
    with store.at("after_commit", store.rescue):
        thread.execute(store.claim())
    run.cancel()
    store.drain()
    assert (seen, len(store.rows())) == ([[], store.rows()], 1)


def test_a_failed_try_leaves_nothing_even_of_a_savepoint_or_an_enqueue(store):
    def reserve():
        with store.db.session.begin_nested():
            row = store.reserve()
        store.shop.ship.using(session=store.db.session).enqueue(label="once")
        if store.calls == 1:
            raise ConnectionError
        return row

    run = store.job(lambda: store.step(reserve)).enqueue()
    store.drain()
    assert (store.rows(), store.shop.stored(run)) == ([run.refresh().result], ["once"])


@on_servers
def test_a_frozen_worker_commits_nothing_after_its_run_has_moved_on(store):
    woken = threading.Event()
    run = store.job(keep=0).enqueue()
    frozen = threading.Thread(target=thread.execute, args=[store.claim()])
    with store.at("after_flush", woken.wait):
        frozen.start()
        wait_until(lambda: store.calls)
        store.rescue()
        store.drain()
        result = run.refresh().result
        assert run.discard()
        Sweeper.of(store.client).delete_stale_markers()
        woken.set()
        frozen.join()
    assert (store.rows(), store.count_markers()) == ([result], 0)


@on_servers
def test_a_worker_that_freezes_in_its_commit_is_waited_for(store):
    woken = threading.Event()
    run = store.job().enqueue()
    frozen = threading.Thread(target=thread.execute, args=[store.claim()])
    with store.at("before_commit", woken.wait):
        frozen.start()
        wait_until(run.steps)
        store.rescue()
        (second := threading.Thread(target=store.drain)).start()
        second.join(0.2)
        assert run.refresh().state != "succeeded"
        woken.set()
        frozen.join()
        second.join()
    assert (store.rows(), store.calls) == ([run.refresh().result], 1)


@on_servers
def test_a_commit_whose_answer_is_lost_counts(store):
    def commit_and_fail(connection):
        commit(connection)
        if store.calls == 1:
            del dialect.do_commit
            raise dialect.loaded_dbapi.OperationalError("The connection was lost.")

    dialect = store.db.engine.dialect
    commit, dialect.do_commit = dialect.do_commit, commit_and_fail
    run = store.job(attempts=1).enqueue()
    store.drain()
    assert (store.rows(), run.refresh().state) == ([run.result], "succeeded")


@on_sqlite
def test_a_marker_outlasts_a_restore_and_goes_with_its_step(store, tmp_path):

    run = store.job().enqueue()
    operations.back_up(store.client, tmp_path / "backup")
    store.drain()
    operations.restore(store.client, tmp_path / "backup")
    assert run.refresh().state == "queued"
    store.drain()
    assert (store.rows(), store.calls, run.refresh().result) == ([1], 1, 1)

    assert run.retry(from_step="reserve")
    store.drain()
    Sweeper.of(store.client).delete_stale_markers()
    assert (store.rows(), store.count_markers()) == ([1, 2], 1)


@on_sqlite
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda store: store.db.session.commit(), "its function commits"),
        (lambda store: store.db.session.connection().commit(), "its function commits"),
        (lambda store: store.db.session.execute(sa.text("COMMIT")), "its function commits"),
        (lambda store: store.db.session.add(store.shop.models[1]()), "a second database"),
        (lambda store: current_run.save_checkpoint(1), "a checkpoint would skip them"),
        (lambda store: store.step(name="inner"), "shares its session"),
        (lambda store: store.other.add(store.shop.models[1]()), "through another session"),
    ],
)
def test_what_could_not_happen_exactly_once_is_refused(store, mistake, words):
    def reserve():
        store.reserve()
        mistake(store)

    run = store.job(lambda: store.step(reserve)).enqueue()
    store.drain()
    assert (run.refresh().state, store.calls, store.rows()) == ("failed", 1, [])
    assert words in run.error


@on_sqlite
def test_a_session_that_cannot_commit_the_step_alone_is_refused(store):
    engine, Session = store.db.engine, sa.orm.Session

    def with_earlier_writes():
        store.db.session.add(store.Row())
        return store.db.session

    def in_a_transaction():
        connection = stack.pop()
        connection.begin()
        return Session(connection)

    sessions = {
        "AUTOCOMMIT": lambda: Session(engine.execution_options(isolation_level="AUTOCOMMIT")),
        "reached with writes": with_earlier_writes,
        "not a synchronous SQLAlchemy session": lambda: store.db,
        "its connection is in a transaction": in_a_transaction,
    }
    order = store.job(
        lambda words: current_run.using(session=sessions[words]()).step("reserve", store.reserve)
    )
    with engine.connect() as connection:
        stack = [connection]
        runs = {words: order.enqueue(words) for words in sessions}
        store.drain()
    assert [words for words, run in runs.items() if words not in run.refresh().error] == []
    assert (store.calls, store.rows()) == (0, [])


@on_sqlite
def test_a_bind_is_named_by_its_model(store):
    sale = store.shop.models[1]
    in_sales = current_run.using(session=(store.db.session, sale))

    def order():
        store.db.session.get(store.Row, 1)
        in_sales.step("sell", lambda: store.db.session.add(sale()))

    run = store.job(order).enqueue()
    store.drain()
    assert (run.refresh().state, store.rows(sale)) == ("succeeded", [1])


@on_sqlite
def test_after_a_final_failure_the_next_step_commits_nothing_of_it(store):
    def decline():
        store.reserve("declined")
        raise Fail("No.")

    def order():
        try:
            store.step(decline)
        except StepFailed:
            return store.step(name="note")

    run = store.job(order).enqueue()
    store.drain()
    assert store.rows() == [run.refresh().result]
    assert not store.shop.has_row(store.Row, "declined")


@on_sqlite
@pytest.mark.parametrize("is_shared", [False, True])
def test_steps_side_by_side_need_a_session_each(store, is_shared):
    both = asyncio.Barrier(2)

    async def reserve(session):
        session.add(store.Row())
        await asyncio.wait_for(both.wait(), 0.2 if is_shared else 30)

    async def order():
        make = (lambda: store.db.session) if is_shared else store.db.session.session_factory
        sessions = {name: make() for name in "ab"}
        await asyncio.gather(
            *(current_run.using(session=s).step_async(n, reserve, s) for n, s in sessions.items())
        )

    run = store.job(order).enqueue()
    store.drain()
    assert store.rows() == ([] if is_shared else [1, 2])
    assert ("shares its session" in (run.refresh().error or "")) == is_shared


@on_sqlite
def test_outside_a_run_and_under_test_it_commits_with_no_marker(store):
    order = store.job()
    assert (order(), store.rows()) == (1, [1])
    tester = JobTester(store.client.app)
    order.enqueue()
    assert [run.result for run in tester.drain()] == [2]
    tester.close()
    assert (store.rows(), markers.TABLE.exists(store.db.engine)) == ([1, 2], False)
