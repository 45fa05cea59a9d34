"""With `session=` on another database, commit means that the run exists, through any crash."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
import sqlalchemy as sa

from flask_jobs.store import markers
from tests.support import driver
from tests.support.waiting import wait_until

SOURCE = """
    from flask_sqlalchemy import SQLAlchemy

    db = SQLAlchemy(app)

    class Order(db.Model):
        __tablename__ = "orders"
        __bind_key__ = app.config.get("BIND")
        id = db.Column(db.Integer, primary_key=True)

    @jobs.job(keep=0)
    def ship(order_id, text=""):
        note("ship", order=order_id, length=len(text))

    @jobs.on("order.paid")
    def invoice(order_id):
        note("invoice", order=order_id)

    @jobs.job
    def await_payment():
        return current_run.wait_for("paid", timeout="1h")

    def place_order(commits=True, text=""):
        with app.app_context():
            db.session.add(order := Order())
            db.session.flush()
            run = ship.using(session=db.session).enqueue(order.id, text)
            jobs.emit("order.paid", order_id=order.id, session=db.session)
            db.session.commit() if commits else db.session.rollback()
            return run

    def orders():
        with app.app_context():
            return sorted(db.session.scalars(db.select(Order.id)))

    def die_at(function):
        from flask_jobs.store import outbox
        setattr(outbox, function, lambda *args: os.kill(os.getpid(), 9))
"""


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def app_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'shop.db'}"
    if request.param == "mariadb":
        return request.getfixturevalue("mariadb").create_database()
    return request.getfixturevalue("postgres_url").replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def open_shop(project):
    def open_shop(url=f"sqlite:///{project.folder / 'shop.db'}", **config):
        project.write(SOURCE, SQLALCHEMY_DATABASE_URI=url, JOBS_LEASE=2, **config)
        with project.app.app.app_context():
            project.app.db.create_all()
            engines.extend(project.app.db.engines.values())
        return project

    engines = []
    yield open_shop
    for engine in engines:
        engine.dispose()


def run(project, code, exit_code=0, **options):
    process = project.python("-c", f"from app import *\n{code}", **options)
    assert process.wait(60) == exit_code, process.output
    return process.output


def rows_in_outbox(project, bind=None):
    with project.app.app.app_context(), project.app.db.engines[bind].connect() as connection:
        return connection.scalar(sa.text("SELECT count(*) FROM flask_jobs_outbox"))


def shipped(project):
    return sorted(note.order for note in project.notes("ship"))


def test_the_first_order_makes_the_table_and_its_rollback_leaves_nothing(open_shop, app_url):
    shop = open_shop(app_url)
    shop.app.place_order(commits=False)
    assert (shop.app.orders(), shop.jobs.runs.list()) == ([], [])

    run = shop.app.place_order(text="é😀" * 100_000)
    assert run.refresh().args == (*shop.app.orders(), "é😀" * 100_000)
    assert ([run.job for run in shop.jobs.runs.list()], rows_in_outbox(shop)) == (
        ["invoice", "ship"],
        0,
    )


def test_a_crash_at_either_side_of_the_move_makes_each_run_once(open_shop):
    shop = open_shop()
    for step in ("get", "delete"):
        run(shop, f"die_at({step!r}); place_order()", -9)
    # One run is stored already. Even once it is gone, its row must make no other.
    [stored] = shop.jobs.runs.list()
    assert (stored.cancel(), stored.discard(), rows_in_outbox(shop)) == (True, True, 4)

    workers = [shop.worker(), shop.worker()]
    shop.wait("invoice", 2)
    wait_until(lambda: not rows_in_outbox(shop) and all(r.finished for r in shop.jobs.runs.list()))
    assert shipped(shop) == shop.app.orders()[:1]
    assert sorted(note.order for note in shop.notes("invoice")) == shop.app.orders()
    assert [worker.output for worker in workers] == ["", ""]


def test_a_locked_jobs_database_costs_the_commit_nothing(open_shop, tmp_path):
    shop = open_shop()
    shop.worker()
    shop.app.ship.enqueue(0)
    shop.wait("ship", order=0)
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite3", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "waits in the outbox" in run(shop, "place_order()")
    shop.wait("ship", order=1)
    shop.wait("invoice", order=1)


def test_the_outbox_is_in_the_database_that_the_order_is_in(open_shop, tmp_path):
    shop = open_shop(BIND="sales", SQLALCHEMY_BINDS={"sales": f"sqlite:///{tmp_path}/sales.db"})
    run(shop, "die_at('get'); place_order()", -9)
    assert rows_in_outbox(shop, "sales") == 2
    shop.worker()
    shop.wait("ship", order=1)


def test_a_plain_session_needs_one_line(project, tmp_path):
    project.write("""
        import sqlalchemy as sa, sqlalchemy.orm

        engine = sa.create_engine("sqlite:///plain.db")
        jobs.use_outbox(engine)

        @jobs.job
        def ship(): note("ship")
    """)
    crash = """
from flask_jobs.store import outbox
outbox.get = lambda *args: os.kill(os.getpid(), 9)
with sa.orm.Session(engine) as session, session.begin():
    ship.using(session=session).enqueue()
"""
    run(project, crash, -9)
    project.worker()
    project.wait("ship")


def test_a_dump_that_is_restored_on_staging_delivers_nothing_and_doctor_says_so(
    open_shop, tmp_path
):
    shop = open_shop()
    run(shop, "die_at('get'); place_order()", -9)
    dump = shutil.copy(tmp_path / "shop.db", tmp_path / "staging.db")
    staging = {
        "FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{dump}",
        "FLASK_JOBS_DATABASE_URL": f"sqlite:///{tmp_path}/staging-jobs.sqlite3",
    }
    assert shop.flask("jobs", "tick", env=staging).wait() == 0
    assert shipped(shop) == []
    doctor = shop.flask("jobs", "doctor", "--json", env=staging)
    doctor.wait()
    [problem] = json.loads(doctor.output)["problems"]
    assert (problem["fault"], "2 rows" in problem["text"]) == ("foreign_outbox", True)

    assert shop.flask("jobs", "tick").wait() == 0
    assert shipped(shop) == [1]


def test_doctor_fails_while_old_rows_wait_in_the_outbox(open_shop, tmp_path):
    shop = open_shop()
    assert shop.flask("jobs", "tick").wait() == 0
    run(shop, "die_at('get'); place_order()", -9)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("UPDATE flask_jobs_outbox SET created_at = created_at - 100")
    doctor = shop.flask("jobs", "doctor")
    assert (doctor.wait(), "2 rows that no worker has moved" in doctor.output) == (1, True)


def test_a_role_that_cannot_make_the_table_is_told_the_command(open_shop, postgres, postgres_url):
    url = postgres_url.replace("postgresql:", "postgresql+psycopg:")
    shop, name = open_shop(url), url.rpartition("/")[2]
    grant = f"GRANT ALL ON ALL TABLES IN SCHEMA public TO rows_{name}"
    postgres.execute(f"CREATE ROLE rows_{name} LOGIN; {grant}", name)
    postgres.execute(f"GRANT ALL ON SEQUENCE orders_id_seq TO rows_{name}", name)
    narrow = {"FLASK_SQLALCHEMY_DATABASE_URI": url.replace("postgres@", f"rows_{name}@")}

    assert "flask jobs upgrade" in run(shop, "place_order()", 1, env=narrow)
    assert shop.app.orders() == []
    assert shop.flask("jobs", "upgrade").wait() == 0
    postgres.execute(grant, name)
    run(shop, "place_order()", env=narrow)
    assert len(shop.jobs.runs.list()) == 2


def test_looking_for_an_outbox_leaves_no_trace_in_an_app_that_has_none(project, tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db"
    project.write(SOURCE, SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_ECHO=True)
    for exists in (False, True):
        tick = project.flask("jobs", "tick")
        assert (tick.wait(), (tmp_path / "shop.db").exists()) == (0, exists)
        assert "sqlalchemy.engine" not in tick.output
        (tmp_path / "shop.db").touch()


@pytest.mark.parametrize("pool", ["StaticPool", "QueuePool, pool_size=1, max_overflow=0"])
def test_making_the_table_leaves_the_apps_own_connection_alone(open_shop, app_url, pool):
    shop = open_shop(app_url)
    code = f"""
import sqlalchemy as sa
with sa.orm.Session(sa.create_engine({app_url!r}, poolclass=sa.{pool})) as session:
    session.query(Order).count()
    session.add(Order())
    session.flush()
    ship.using(session=session, name="first").enqueue(1)
    session.commit()
"""
    run(shop, code)
    assert (shop.app.orders(), len(shop.jobs.runs.list())) == ([1], 1)


def test_a_notification_that_committed_in_time_wins_although_a_crash_delays_it(open_shop):
    shop = open_shop()
    order = shop.app.await_payment.enqueue()
    worker = driver.inline_worker(client := shop.app.app.extensions["jobs"])
    worker.step()
    pay = f"jobs.runs.get({order.id!r}).notify('paid', 'in time', session=db.session)"
    run(shop, f"die_at('get'); app.app_context().push(); {pay}; db.session.commit()", -9)

    # While the app's database cannot be read, nobody can know that the wait has timed out.
    client.database.clock = lambda: time.time() + 7200
    file = shop.folder / "shop.db"
    whole = file.read_bytes()
    file.write_bytes(b"not a database" * 1000)
    while worker.step() is not None:
        pass
    assert order.refresh().state == "queued"

    file.write_bytes(whole)
    client.database.clock = lambda: time.time() + 7300
    while worker.step() is not None:
        pass
    assert (order.refresh().result, order.attempts) == ("in time", 1)


def test_our_tables_keep_to_a_rollback_and_hold_any_text_whatever_mariadbs_defaults(mariadb):
    hostile = {"init_command": "SET default_storage_engine = MyISAM"}
    engine = sa.create_engine(mariadb.create_database(), connect_args=hostile)
    with engine.connect() as connection:
        connection.exec_driver_sql("ALTER DATABASE CHARACTER SET latin1")
    markers.TABLE.create(engine)
    with engine.connect() as connection:
        markers.add(connection, marker := markers.Marker("step", '"😀"'))
        assert markers.get(connection, "step") == marker
        connection.rollback()
        assert markers.get(connection, "step") is None
    engine.dispose()


def test_a_table_that_was_dropped_is_made_again(open_shop, mariadb):
    shop = open_shop(mariadb.create_database())
    shop.app.place_order()
    with shop.app.app.app_context(), shop.app.db.engine.begin() as connection:
        connection.execute(sa.text("DROP TABLE flask_jobs_outbox"))
    with pytest.raises(sa.exc.ProgrammingError):
        shop.app.place_order()
    assert shop.app.place_order().refresh().state == "queued"
