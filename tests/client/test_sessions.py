import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Session, scoped_session, sessionmaker

from flask_jobs import InvalidValue, NameInUse, job_enqueued
from flask_jobs.worker.inline import InlineWorker


@pytest.fixture(params=["the jobs database", "another database"])
def engine(request, shop, database_url, tmp_path):
    url = database_url if request.param == "the jobs database" else f"sqlite:///{tmp_path}/app.db"
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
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


def test_something_else_than_a_session_is_refused(jobs, shop):
    with pytest.raises(InvalidValue, match=r"db\.session"):
        jobs.job(repr).using(session="db").enqueue(1)


@pytest.fixture
def postgres_sessions(make_app, postgres_url):
    """Two sessions on a PostgreSQL jobs database, and `step()`, which executes one ready run."""
    worker = InlineWorker(make_app(postgres_url).extensions["jobs"])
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
    assert step() is None
    other.commit()
    assert [run.id for run in step()] == [twin.id, follower.id]
