import asyncio
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy as sa
from flask import current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session, scoped_session, sessionmaker

from flask_jobs import InvalidValue, NameInUse, event_emitted, job_enqueued
from flask_jobs.client.outbox.moving import Sweeper
from flask_jobs.store import key_values
from tests.support import driver
from tests.support.services import PostgreSQL


@pytest.fixture(params=["the jobs database", "another database"])
def engine(request, jobs, shop, database_url, tmp_path):
    url = database_url if request.param == "the jobs database" else f"sqlite:///{tmp_path}/app.db"
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    jobs.use_outbox(engine)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
    yield engine
    engine.dispose()


@pytest.fixture
def session(jobs, engine):
    """Like Flask-SQLAlchemy's, and in the middle of a write."""
    jobs.runs.list()  # Makes the tables, as a worker does when it starts.
    session = scoped_session(sessionmaker(engine))
    session.execute(sa.text("INSERT INTO orders VALUES (1)"))
    yield session
    session.remove()


@pytest.fixture
def echo(jobs, session):
    return jobs.job(repr).using(session=session)


def stored(jobs):
    return [run.args[0] for run in jobs.runs.list()][::-1]


def test_the_run_exists_and_is_announced_only_after_the_commit(jobs, session, echo):
    announced = []
    with job_enqueued.connected_to(lambda sender, run: announced.append(run.refresh())):
        run = echo.enqueue(1)
        assert stored(jobs) == announced == []
        session.commit()
    assert jobs.runs.list() == announced == [run]
    session.commit()
    assert stored(jobs) == [1]


@pytest.mark.parametrize("end", ["rollback", "close"])
def test_without_a_commit_there_is_never_a_run(jobs, session, echo, end, caplog):
    echo.enqueue(1)
    getattr(session, end)()
    echo.enqueue(2)
    session.commit()
    assert stored(jobs) == [2]
    assert ("closed without a commit" in caplog.text) == (end == "close")


def test_a_failed_flush_is_a_rollback_and_no_forgotten_commit(jobs, session, echo, caplog):
    class Base(DeclarativeBase): ...

    class Tableless(Base):
        __tablename__ = "missing"
        id = sa.Column(sa.Integer, primary_key=True)

    echo.enqueue(1)
    session.add(Tableless())
    with pytest.raises(sa.exc.DBAPIError):
        session.commit()
    session.rollback()
    assert (stored(jobs), caplog.text) == ([], "")


def test_a_savepoint_takes_only_its_own_runs_with_it(jobs, session, echo):
    echo.enqueue(1)
    with session.begin_nested():
        echo.enqueue(2)
    savepoint = session.begin_nested()
    with session.begin_nested():
        echo.enqueue(3)
    savepoint.rollback()
    assert stored(jobs) == []
    session.commit()
    assert stored(jobs) == [1, 2]


def test_a_released_savepoint_still_depends_on_the_outer_commit(jobs, session, echo):
    with session.begin_nested():
        echo.enqueue(1)
    session.rollback()
    assert stored(jobs) == []


def test_a_begin_block_that_ends_inside_a_savepoint_commits_its_runs(jobs, engine):
    jobs.runs.list()
    with Session(engine) as session, session.begin():
        session.begin_nested()
        jobs.job(repr).using(session=session).enqueue(1)
    assert stored(jobs) == [1]


def test_a_savepoint_that_began_the_transaction_does_not_commit_it(jobs, engine):
    jobs.runs.list()
    with Session(engine) as session:
        with session.begin_nested():
            jobs.job(repr).using(session=session).enqueue(1)
        session.rollback()
    Sweeper.of(current_app.extensions["jobs"]).sweep_all()
    assert stored(jobs) == []


def test_a_chain_can_be_built_inside_the_transaction(session, echo, drain):
    first = echo.enqueue(1)
    with session.begin_nested():
        second = echo.using(after=first).enqueue(2)
    third = echo.using(after=second).enqueue(3)
    session.commit()
    drain()
    assert third.refresh().result == "3"


def test_a_held_name_is_refused_before_the_commit(jobs, session, echo):
    first = echo.using(name="import").enqueue(1)
    session.commit()
    with pytest.raises(NameInUse) as error:
        echo.using(name="import").enqueue(2)
    session.commit()
    assert jobs.runs.list() == [error.value.run] == [first]


def test_a_session_that_has_not_begun_works(jobs, engine):
    with Session(engine) as session:
        jobs.job(repr).using(session=session).enqueue(1)
        session.commit()
    assert stored(jobs) == [1]


def test_the_very_first_enqueue_does_not_wait_for_its_own_callers_lock(jobs, engine):
    with Session(engine) as session, session.begin():
        session.execute(sa.text("INSERT INTO orders VALUES (1)"))
        jobs.job(repr).using(session=session).enqueue(1)
    assert stored(jobs) == [1]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_registered", [True, False])
def test_an_engine_that_workers_do_not_know_is_warned_of(
    jobs, shop, tmp_path, caplog, is_registered
):
    engine, echo = sa.create_engine(f"sqlite:///{tmp_path}/plain.db"), jobs.job(repr)
    if is_registered:
        jobs.use_outbox(engine)
    for number in (1, 2):
        with Session(engine.execution_options(logging_token="x")) as session, session.begin():
            echo.using(session=session).enqueue(number)
    assert (stored(jobs), caplog.text.count("use_outbox(engine)")) == ([1, 2], not is_registered)


def test_something_else_than_a_session_is_refused(jobs, shop):
    with pytest.raises(InvalidValue, match=r"db\.session"):
        jobs.job(repr).using(session="db").enqueue(1)
    for wrong in (sessionmaker(), AsyncSession(), (Session(), "sales")):
        with pytest.raises(InvalidValue, match=r"db\.session"):
            jobs.emit("order.paid", session=wrong)


@pytest.mark.parametrize(
    "options", [{"isolation_level": "AUTOCOMMIT"}, {"connect_args": {"autocommit": True}}]
)
def test_a_session_that_has_no_transaction_is_refused(jobs, shop, engine, options):
    if engine.name == "sqlite" and "connect_args" in options:
        options = {"connect_args": {"isolation_level": None}}
    with (
        Session(sa.create_engine(engine.url, poolclass=sa.NullPool, **options)) as session,
        pytest.raises(InvalidValue, match="AUTOCOMMIT"),
    ):
        jobs.job(repr).using(session=session).enqueue(1)
    assert stored(jobs) == []


@pytest.mark.sqlite_only
def test_an_async_engine_is_refused_since_no_worker_could_read_its_outbox(jobs, shop, postgres_url):
    engine = create_async_engine(postgres_url.replace(":", "+psycopg:", 1), poolclass=sa.NullPool)
    for given in (engine, engine.sync_engine):
        with pytest.raises(InvalidValue, match="not async"):
            jobs.use_outbox(given)

    async def enqueue():
        async with AsyncSession(engine) as session:
            await session.run_sync(lambda sync: jobs.job(repr).using(session=sync).enqueue(1))

    with pytest.raises(InvalidValue, match="not async"):
        asyncio.run(enqueue())


class TestTwoDatabases:
    @pytest.fixture(autouse=True)
    def _shop(self, jobs, make_app, tmp_path):
        app = make_app(
            f"sqlite:///{tmp_path}/jobs.db",
            SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/shop.db",
            SQLALCHEMY_BINDS={"sales": f"sqlite:///{tmp_path}/sales.db"},
        )
        self.db = db = SQLAlchemy(app)
        self.echo = jobs.job(repr)

        class User(db.Model):
            id = sa.Column(sa.Integer, primary_key=True)

        class Order(db.Model):
            __bind_key__ = "sales"
            id = sa.Column(sa.Integer, primary_key=True)

        self.User, self.Order = User, Order
        with app.app_context():
            db.create_all()
            db.session.add(Order())
            db.session.commit()
            yield

    def outboxes(self):
        """The binds in which a call has written, once it has committed."""
        self.db.session.commit()
        engines = self.db.engines.items()
        return [key for key, engine in engines if sa.inspect(engine).has_table("flask_jobs_outbox")]

    @pytest.mark.parametrize("change", ["add", "update", "delete"])
    def test_the_run_goes_with_the_only_one_in_use(self, jobs, change):
        session, order = self.db.session, self.Order
        match change:
            case "add":
                session.add(order())
            case "update":
                session.execute(sa.update(order).values(id=2))
            case "delete":
                session.delete(session.get(order, 1))
        self.echo.using(session=session).enqueue(1)
        assert (self.outboxes(), stored(jobs)) == (["sales"], [1])

    @pytest.mark.parametrize("kind", ["model", "table", "engine"])
    def test_with_both_in_use_it_must_be_named(self, jobs, kind):
        session, order = self.db.session, self.Order
        session.add_all([self.User(), order()])
        with pytest.raises(InvalidValue, match=r"session=\(db\.session, Order\)"):
            self.echo.using(session=session).enqueue(1)
        name = {"model": order, "table": order.__table__, "engine": self.db.engines["sales"]}[kind]
        self.echo.using(session=(session, name)).enqueue(2)
        assert (self.outboxes(), stored(jobs)) == (["sales"], [2])

    def test_after_a_call_that_named_none_the_other_is_refused_until_the_end(self, jobs):
        session = self.db.session
        self.echo.using(session=session).enqueue(1)
        for _ in range(2):
            with pytest.raises(InvalidValue, match="several databases"):
                session.execute(sa.delete(self.Order))
        session.add(self.Order())
        with pytest.raises(InvalidValue, match="several databases"):
            session.commit()
        session.rollback()
        assert (session.query(self.Order).count(), stored(jobs)) == (1, [])


@pytest.fixture
def postgres_sessions(make_app, postgres_url):
    """Two sessions on a PostgreSQL jobs database, and `step()`, which executes one ready run."""
    worker = driver.inline_worker(make_app(postgres_url))
    engine = sa.create_engine(
        postgres_url.replace("postgresql:", "postgresql+psycopg:"),
        connect_args={"options": "-c lock_timeout=5s"},
    )
    with Session(engine) as one, Session(engine) as other:
        yield one, other, worker.step
    engine.dispose()


@pytest.mark.parametrize("is_unique", [True, False])
def test_the_twin_of_a_unique_call_does_not_start_before_the_commit(
    jobs, postgres_sessions, is_unique
):
    one, other, step = postgres_sessions
    echo = jobs.job(repr)
    twin = echo.using(unique=is_unique).enqueue(1)
    for session in (one, other):
        assert echo.using(session=session, unique=True).enqueue(1) == twin
    follower = echo.using(session=one, after=twin).enqueue(2)
    one.commit()
    assert (step(), step()) == ([], None)
    other.commit()
    assert [run.id for run in step()] == [twin.id, follower.id]


def test_a_name_is_held_within_the_transaction_too(jobs, session, echo):
    first = echo.using(name="import").enqueue(1)
    with pytest.raises(NameInUse) as error:
        echo.using(name="import").enqueue(2)
    session.commit()
    assert jobs.runs.list() == [error.value.run] == [first]


def test_equal_unique_calls_are_one_run_that_a_follower_waits_for(jobs, session, echo, drain):
    first, second = (echo.using(unique=True).enqueue(1) for _ in range(2))
    follower = echo.using(after=second).enqueue(2)
    session.commit()
    assert (second, second.duplicate, follower.record.stage) == (first, True, "blocked")
    drain()
    assert [run.result for run in jobs.runs.list()] == ["2", "1"]


def test_many_runs_are_stored_in_order(jobs, session, echo):
    runs = echo.enqueue_many([(number,) for number in range(1200)])
    session.commit()
    assert jobs.runs.list(limit=2000)[::-1] == runs


@pytest.mark.parametrize(("end", "results"), [("commit", [7]), ("rollback", [])])
def test_an_event_goes_with_its_session(jobs, session, drain, end, results):
    jobs.on("order.paid", name="invoice")(lambda order_id, **others: others or order_id)
    emitted = []
    with event_emitted.connected_to(lambda sender, data: emitted.append(data["order_id"])):
        jobs.emit("order.paid", order_id=7, session=session)
        assert jobs.runs.list() == emitted == []
        getattr(session, end)()
    drain()
    assert [run.result for run in jobs.runs.list()] == emitted == results


@pytest.fixture
def other_engine(shop, tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/other.db")
    yield engine
    engine.dispose()


def test_a_name_that_is_taken_before_the_commit_leaves_a_cancelled_run(jobs, other_engine):
    named = jobs.job(repr).using(name="import")
    with Session(other_engine) as session, session.begin():
        late = named.using(session=session).enqueue(1)
        rival = named.enqueue(2)
    assert (late.state, rival.id in late.error) == ("cancelled", True)


def test_a_session_inside_an_outer_transaction_goes_with_that(jobs, other_engine):
    with other_engine.connect() as connection:
        outer = connection.begin()
        with Session(connection) as session:
            jobs.job(repr).using(session=session).enqueue(1)
            session.commit()
        outer.rollback()
    assert jobs.runs.list() == []


def test_a_database_in_memory_works(jobs, shop):
    with Session(sa.create_engine("sqlite://")) as session, session.begin():
        jobs.job(repr).using(session=session).enqueue(1)
    assert stored(jobs) == [1]


def test_receipts_do_not_pile_up(jobs, shop, clock, other_engine):
    with Session(other_engine) as session:
        for number in range(5):
            jobs.job(repr).using(session=session).enqueue(number)
            session.commit()
    clock.now += timedelta(days=2)
    database = shop.extensions["jobs"].database
    database.write(key_values.prune)
    receipts = "SELECT count(*) FROM flask_jobs.marks WHERE name LIKE 'outbox %'"
    assert database.read(lambda db: db.value(receipts)) == 1


def test_a_serialisation_failure_reaches_the_app_as_sqlalchemys_error(jobs, postgres_sessions):
    one, _, step = postgres_sessions
    echo = jobs.job(repr)
    parent = echo.enqueue(1)
    one.connection(execution_options={"isolation_level": "SERIALIZABLE"}).exec_driver_sql(
        "SELECT 1"
    )
    step()
    parent.discard()
    with pytest.raises(sa.exc.OperationalError) as error:
        echo.using(session=one, after=parent).enqueue(2)
    assert error.value.orig.sqlstate == "40001"


def test_the_apps_transaction_does_not_notify_so_it_can_be_prepared(jobs, make_app):
    with PostgreSQL(max_prepared_transactions=1) as server:
        app = make_app(server.url())
        engine = sa.create_engine(server.url().replace("postgresql:", "postgresql+psycopg:"))
        with app.app_context(), psycopg.connect(server.url(), autocommit=True) as listener:
            jobs.runs.list()
            listener.execute("LISTEN flask_jobs")
            with Session(engine, twophase=True) as session, session.begin():
                run = jobs.job(repr).using(session=session).enqueue(1)
            assert len(list(listener.notifies(timeout=30, stop_after=1))) == 1
            assert jobs.runs.list() == [run]
        engine.dispose()


def test_the_id_of_a_call_that_was_merged_finds_its_run(jobs, session, echo):
    ids = [echo.using(unique=True).enqueue(1).id for _ in range(2)]
    session.commit()
    assert [jobs.runs.get(run_id) for run_id in ids] == jobs.runs.list() * 2
    follower = jobs.job(ascii).using(after=ids[1]).enqueue(2)
    assert follower.record.stage == "blocked"


def test_the_unique_follower_of_a_merged_call_is_merged_too(jobs, session, echo):
    for _ in range(3):
        echo.using(unique=True, after=echo.using(unique=True).enqueue(1)).enqueue(2)
        session.commit()
    assert jobs.runs.count() == 2


@pytest.mark.parametrize("engine", ["another database"], indirect=True)
def test_a_follower_waits_for_the_new_run_if_the_twin_starts_before_the_commit(
    jobs, session, echo, drain
):
    jobs.job(repr).enqueue(1)
    reindex = echo.using(unique=True).enqueue(1)
    follower = echo.using(after=reindex, priority=9).enqueue(2)
    assert reindex.duplicate
    drain()
    session.commit()
    assert (reindex.duplicate, follower.refresh().record.stage) == (False, "blocked")
    drain()
    assert follower.refresh().started_at >= reindex.refresh().finished_at
