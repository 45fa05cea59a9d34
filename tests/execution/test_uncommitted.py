"""A job whose writes are about to be rolled back has not succeeded."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import flask_sqlalchemy_lite
import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session, scoped_session, sessionmaker

from flask_jobs import current_run
from flask_jobs.testing import JobTester

pytestmark = pytest.mark.sqlite_only


class Base(DeclarativeBase): ...


class Row(Base):
    __tablename__ = "archive"
    id = sa.Column(sa.Integer, primary_key=True)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'app.sqlite3'}"


@pytest.fixture
def db(shop, url):
    shop.config["SQLALCHEMY_DATABASE_URI"] = url
    db = SQLAlchemy(shop)
    Base.metadata.create_all(db.engine)
    yield db
    db.engine.dispose()


@pytest.fixture
def state_after(jobs, drain):
    def state_after(function):
        run = jobs.job(function, name="work").enqueue()
        drain()
        assert run.refresh().state == "succeeded" or "not committed" in run.error
        return run.state

    return state_after


def sql(*statements):
    return lambda session: [session.execute(sa.text(each)) for each in statements]


def in_a_savepoint_that_is_released(session):
    with session.begin_nested():
        session.add(Row())


def before_a_savepoint_that_is_rolled_back(session):
    session.add(Row())
    in_savepoints_that_are_rolled_back(session)


def in_savepoints_that_are_rolled_back(session):
    outer = session.begin_nested()
    in_a_savepoint_that_is_released(session)
    outer.rollback()


@pytest.mark.parametrize(
    ("work", "state"),
    [
        (lambda session: session.add(Row()), "failed"),
        (lambda session: (session.add(Row()), session.flush()), "failed"),
        (sql("-- Copy.\n/* All. */ insert INTO archive VALUES (1) RETURNING id"), "failed"),
        (in_a_savepoint_that_is_released, "failed"),
        (before_a_savepoint_that_is_rolled_back, "failed"),
        (in_savepoints_that_are_rolled_back, "succeeded"),
        (lambda session: (session.add(Row()), session.commit()), "succeeded"),
        (lambda session: (session.add(Row()), session.flush(), session.rollback()), "succeeded"),
        (sql("SELECT 'insert'", "DELETE FROM archive WHERE id = 7"), "succeeded"),
        (sql("INSERT INTO archive VALUES (1)", "COMMIT"), "succeeded"),
    ],
)
def test_only_writes_that_would_be_lost_fail_the_run(db, state_after, work, state):
    assert state_after(lambda: work(db.session) and None) == state


def test_the_error_says_what_to_call_and_nothing_follows_or_repeats(jobs, db, drain):
    archive = jobs.job(lambda: db.session.add(Row()), name="archive").enqueue()
    delete_originals = jobs.job(repr).using(after=archive).enqueue(1)
    drain()
    assert (archive.refresh().state, archive.attempts) == ("failed", 1)
    assert "commit()" in archive.error
    assert "rollback()" in archive.error
    assert delete_originals.refresh().state == "cancelled"


def test_an_async_job_fails_too(db, state_after):
    async def work():
        await asyncio.sleep(0)
        db.session.add(Row())

    assert state_after(work) == "failed"


@pytest.mark.parametrize(
    ("level", "state"), [("SERIALIZABLE", "failed"), ("AUTOCOMMIT", "succeeded")]
)
def test_an_async_session_needs_a_commit_unless_it_autocommits(db, url, state_after, level, state):
    engine = create_async_engine(url.replace(":", "+aiosqlite:", 1), isolation_level=level)
    session = AsyncSession(engine)

    async def work():
        await session.execute(sa.insert(Row))

    try:
        assert state_after(work) == state
    finally:
        asyncio.run(session.close())
        asyncio.run(engine.dispose())


def test_a_function_on_another_thread_fails_too(db, state_after):
    def work():
        with ThreadPoolExecutor() as pool:
            pool.submit(current_run.carry(lambda: db.session.add(Row()))).result()

    assert state_after(work) == "failed"


def test_a_function_on_another_thread_may_write_in_the_jobs_transaction(db, state_after):
    def work():
        with db.engine.begin() as connection, ThreadPoolExecutor() as pool:
            pool.submit(current_run.carry(connection.execute), sa.insert(Row)).result()

    assert state_after(work) == "succeeded"


@pytest.mark.parametrize("is_a_step", [False, True])
def test_an_app_context_of_the_jobs_own_does_not_hide_them(shop, db, state_after, is_a_step):
    def work():
        with shop.app_context():
            db.session.add(Row())

    def workflow():
        current_run.step("archive", work)
        current_run.wait("a day", "1d")

    assert state_after(workflow if is_a_step else work) == "failed"


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize(("ending", "state"), [("commit", "succeeded"), ("rollback", "failed")])
def test_the_apps_teardown_may_commit_for_the_job(shop, db, state_after, flushes, ending, state):
    shop.teardown_appcontext(lambda error: None if error else getattr(db.session, ending)())
    assert state_after(lambda: (db.session.add(Row()), flushes and db.session.flush())) == state
    assert db.session.query(Row).count() == (ending == "commit")


def test_a_scratch_database_in_memory_needs_no_commit(state_after):
    with sa.create_engine("sqlite://").connect() as scratch:
        fill = sql("CREATE TABLE sums (n)", "INSERT INTO sums VALUES (1)")
        assert (
            state_after(lambda: current_run.step("sum", lambda: len(fill(scratch)))) == "succeeded"
        )


def test_a_wrapper_may_commit_for_the_job(jobs, db, state_after):
    @jobs.around_run
    def commit():
        yield
        db.session.commit()

    assert state_after(lambda: db.session.add(Row())) == "succeeded"


def test_a_session_of_plain_sqlalchemy_is_seen(url, state_after):
    session = scoped_session(sessionmaker(sa.create_engine(url)))
    assert state_after(lambda: session.add(Row())) == "failed"


def test_a_session_of_flask_sqlalchemy_lite_is_seen(shop, url, state_after):
    shop.config["SQLALCHEMY_ENGINES"] = {"default": url}
    db = flask_sqlalchemy_lite.SQLAlchemy(shop)
    assert state_after(lambda: db.session.add(Row())) == "failed"


@pytest.mark.parametrize("mode", ["create_savepoint", "rollback_only"])
def test_a_commit_counts_inside_the_transaction_that_a_test_rolls_back(db, state_after, mode):
    with db.engine.connect() as connection, connection.begin():
        session = Session(connection, join_transaction_mode=mode)
        assert state_after(lambda: (session.add(Row()), session.commit())) == "succeeded"


@pytest.mark.filterwarnings("ignore:transaction already deassociated")
def test_the_isolation_of_flask_sqlalchemy_lite_fails_only_a_job_that_forgets(shop, jobs, url):
    shop.config["SQLALCHEMY_ENGINES"] = {"default": url}
    db = flask_sqlalchemy_lite.SQLAlchemy(shop)
    Base.metadata.create_all(db.engine)

    @jobs.job
    def commits():
        with db.engine.begin() as connection:
            connection.execute(sa.insert(Row))

    @jobs.job
    def forgets():
        db.session.execute(sa.insert(Row))

    with db.test_isolation(), closing(JobTester(shop)) as tester:
        commits.enqueue(), forgets.enqueue()
        states = {run.job: run.state for run in tester.drain()}
    assert states == {"commits": "succeeded", "forgets": "failed"}


def test_a_test_may_put_a_connection_in_the_place_of_the_engine(shop, jobs, db, monkeypatch):
    with db.engine.connect() as connection, connection.begin(), monkeypatch.context() as patch:
        patch.setitem(db.engines, None, connection)
        with closing(JobTester(shop)) as tester:
            jobs.job(lambda: (db.session.add(Row()), db.session.commit()), name="work").enqueue()
            assert [run.state for run in tester.drain()] == ["succeeded"]


@pytest.mark.parametrize(
    ("statement", "state"),
    [
        ("TRUNCATE archive", "failed"),
        ("SELECT * FROM archive FOR UPDATE", "succeeded"),
        ("CREATE TEMP TABLE report AS SELECT * FROM archive", "succeeded"),
    ],
)
def test_postgresql_needs_a_commit_for_tables_too(postgres_url, state_after, statement, state):
    engine = sa.create_engine(postgres_url.replace(":", "+psycopg:", 1), poolclass=sa.NullPool)
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        assert state_after(lambda: sql(statement)(session) and None) == state
