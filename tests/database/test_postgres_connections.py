"""How connections to PostgreSQL are opened, and how many stay open."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pg8000
import psycopg
import pytest
import sqlalchemy as sa
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy

from flask_jobs import DatabaseError, JobScheduler
from flask_jobs.database.postgres import database as postgres_module
from flask_jobs.database.postgres.connecting import parse_url
from flask_jobs.store import key_values
from tests.support.processes import free_port
from tests.support.waiting import wait_until


@pytest.fixture
def app_with(tmp_path):
    """An app with Flask-SQLAlchemy, whose jobs database is the default: (its engine, ours)."""
    made = []

    def make(url, **options):
        app = Flask("shop", instance_path=str(tmp_path))
        app.config.update(SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_ENGINE_OPTIONS=options)
        JobScheduler(app)
        made.append(database := app.extensions["jobs"].database)
        with app.app_context():
            return SQLAlchemy(app).engine, database

    yield make
    for database in made:
        database.close()


def count_sessions(postgres, url):
    name = url.rpartition("/")[2]
    where = f"datname = '{name}' AND backend_type = 'client backend'"
    return len(postgres.execute(f"SELECT 1 FROM pg_stat_activity WHERE {where}"))


def test_busy_threads_get_four_connections_and_an_idle_process_keeps_one(
    make_app, postgres, postgres_url
):
    database = make_app(postgres_url).extensions["jobs"].database
    database.prepare()
    barrier = threading.Barrier(4)

    def backend(db):
        barrier.wait(30)
        return db.value("SELECT pg_backend_pid()")

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(database.read, [backend] * 8))) == 4
    wait_until(lambda: count_sessions(postgres, postgres_url) == 1)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_connection_that_died_while_idle_costs_no_write(make_app, postgres, postgres_url, driver):
    url = postgres_url.replace("postgresql:", f"postgresql+{driver}:")
    database = make_app(url).extensions["jobs"].database
    for write in (database.write, database.write_statement):
        backend = database.read(lambda db: db.value("SELECT pg_backend_pid()"))
        postgres.execute(f"SELECT pg_terminate_backend({backend}, 5000)")
        write(partial(key_values.put, name="way", value=write.__name__))
        assert database.read(key_values.get, "way") == write.__name__
    with pytest.raises(DatabaseError, match="division by zero"):
        database.write_statement(lambda db: db.value("SELECT 1 / 0"))


@pytest.mark.parametrize("url", ["postgres_url", "pgbouncer_url"])
def test_a_lone_statement_has_a_time_limit_too(make_app, request, url):
    database = make_app(request.getfixturevalue(url)).extensions["jobs"].database
    assert database.write_statement(lambda db: db.value("SHOW statement_timeout")) == "15s"


def test_notifications_are_sent_after_the_commit_and_coalesced(
    jobs, make_app, postgres_url, monkeypatch
):
    monkeypatch.setattr(postgres_module, "_NOTIFY_EVERY", 600)
    with make_app(postgres_url).app_context(), psycopg.connect(postgres_url) as listener:
        listener.autocommit = True
        listener.execute("LISTEN flask_jobs")
        for number in range(20):
            jobs.job(repr).enqueue(number)
        with psycopg.connect(postgres_url) as other:
            other.execute("NOTIFY flask_jobs, 'the end'")
        heard = listener.notifies(timeout=30, stop_after=2)
        assert [notification.payload for notification in heard] == ["", "the end"]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize(
    "form",
    [
        "postgres@127.0.0.1:{down},127.0.0.1:{up}/{name}?target_session_attrs=primary",
        "postgres@[::1]:{down},127.0.0.1:{up}/{name}",
        "postgres@/{name}?host=127.0.0.1,127.0.0.1&port={down},{up}",
        "postgres@/{name}?host=127.0.0.1:{down}&host=127.0.0.1:{up}",
    ],
)
def test_a_url_may_name_several_hosts(make_app, postgres, postgres_url, driver, form):
    name = postgres_url.rpartition("/")[2]
    url = f"postgresql+{driver}://" + form.format(down=free_port(), up=postgres.port, name=name)
    database = make_app(url).extensions["jobs"].database
    assert database.read(lambda db: db.value("SELECT current_database()")) == name
    assert "127.0.0.1" in database.label


def test_the_apps_do_connect_listeners_apply_to_each_connection(app_with, postgres_url):
    engine, database = app_with(postgres_url)
    tokens = iter(["first", "second"])

    @sa.event.listens_for(engine, "do_connect")
    def sign_in(dialect, record, args, params):
        params["application_name"] = next(tokens)

    for token in ("first", "second"):
        assert database.read(lambda db: db.value("SHOW application_name")) == token
        database.close()


def test_a_creator_of_a_driver_that_cannot_be_used_is_named(app_with, postgres, postgres_url):
    def creator():
        return pg8000.connect("postgres", "127.0.0.1", port=postgres.port)

    _, database = app_with("postgresql+pg8000://", creator=creator)
    with pytest.raises(DatabaseError, match=r"connects with pg8000.*JOBS_DATABASE_URL"):
        database.prepare()


def test_a_creator_of_a_driver_that_can_be_used_is(app_with, postgres_url):
    _, database = app_with("postgresql+psycopg://", creator=lambda: psycopg.connect(postgres_url))
    assert database.read(lambda db: db.has_table("runs"))


def test_a_listener_has_the_apps_context_and_its_failure_is_ours(app_with, postgres_url):
    engine, database = app_with(postgres_url)
    sa.event.listen(engine, "do_connect", lambda *args: current_app.config["TOKEN"])
    with ThreadPoolExecutor() as threads, pytest.raises(DatabaseError, match="KeyError"):
        threads.submit(database.prepare).result()


def test_options_of_a_driver_that_cannot_be_used_are_named(app_with, postgres_url):
    url = sa.make_url(postgres_url).set(drivername="postgresql+pg8000")
    _, database = app_with(url, connect_args={"timeout": 5})
    with pytest.raises(DatabaseError, match="connects with pg8000"):
        database.prepare()


def test_a_password_in_the_query_of_several_hosts_is_no_host():
    url = parse_url("postgresql://one,two/shop?password=a@b")
    assert (url.query["host"], url.host) == ("one,two", None)
