import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

from flask_jobs import DatabaseError, JobScheduler
from flask_jobs.database import migrations
from flask_jobs.database.migrations import FORMAT, MIGRATIONS
from flask_jobs.database.postgres import connecting
from flask_jobs.database.postgres import database as postgres_database
from flask_jobs.database.transaction import TABLES
from flask_jobs.model.errors import DataRejected
from tests.support.waiting import wait_until

pytestmark = pytest.mark.without_tables


@pytest.fixture
def connect(make_app, database_url):
    """Each call is another process's first contact with the database."""
    return lambda **config: (
        make_app(database_url, JobScheduler(), **config).extensions["jobs"].database
    )


@pytest.fixture
def add_migration(monkeypatch):
    def add(*statements):
        later = [*MIGRATIONS, lambda db: list(map(db.rows, statements))]
        monkeypatch.setattr(migrations, "MIGRATIONS", later)

    return add


def test_many_first_uses_at_once_make_the_tables_once(connect):
    databases = [connect() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(
            lambda database: database.read(migrations.stored_version, ""), databases
        )
    assert list(versions) == [FORMAT] * 8


def test_a_migration_that_fails_changes_nothing(connect, add_migration):
    connect().prepare()
    add_migration("CREATE TABLE flask_jobs.half (id integer)", "nonsense")
    with pytest.raises(DatabaseError, match="nonsense"):
        connect().prepare()
    assert not connect().peek(lambda db: db.has_table("half"))


def test_a_database_of_a_newer_release_is_refused_by_name(connect, add_migration, monkeypatch):
    add_migration()
    connect().prepare()
    monkeypatch.undo()
    database = connect()
    with pytest.raises(DatabaseError, match="newer Flask-Jobs") as error:
        database.prepare()
    assert database.label in str(error.value)


def test_a_refused_file_is_left_byte_for_byte(jobs, make_app, tmp_path):
    path = tmp_path / "newer.sqlite3"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE flask_jobs_version AS SELECT 9 version, 9 usable_from"
        )
    before = path.read_bytes()
    with (
        make_app(f"sqlite:///{path}").app_context(),
        pytest.raises(DatabaseError, match="format 9"),
    ):
        jobs.job(repr).enqueue(1)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, before)]


def test_with_auto_migrate_off_the_error_names_the_command(connect):
    database = connect(JOBS_AUTO_MIGRATE=False)
    with pytest.raises(DatabaseError, match="flask jobs upgrade"):
        database.prepare_once()
    database.prepare(migrate=True)
    assert database.read(lambda db: db.has_table("runs"))


def test_with_auto_migrate_off_older_tables_are_left_until_the_upgrade(connect, add_migration):
    connect().prepare()
    add_migration("CREATE TABLE flask_jobs.colours (id integer)")
    database = connect(JOBS_AUTO_MIGRATE=False)
    for _ in range(2):
        with pytest.raises(DatabaseError, match=r"older release.*flask jobs upgrade"):
            database.prepare_once()
    database.prepare(migrate=True)
    assert database.read(lambda db: db.has_table("colours"))


def test_a_role_without_ddl_rights_is_told_the_command_and_keeps_its_grants(
    jobs, make_app, postgres, postgres_url, monkeypatch
):
    owner = make_app(postgres_url).extensions["jobs"].database
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", MIGRATIONS[:2])
        owner.prepare()
    name = urlsplit(postgres_url).path[1:]
    role = f"Rows-only_{name}"
    postgres.execute(
        f"""CREATE ROLE "{role}" LOGIN; GRANT USAGE ON SCHEMA flask_jobs TO "{role}";
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA flask_jobs TO "{role}" """,
        name,
    )
    narrow = make_app(postgres_url.replace("postgres@", f"{role}@")).extensions["jobs"].database
    with pytest.raises(DatabaseError, match="flask jobs upgrade"):
        narrow.prepare_once()
    owner.prepare(migrate=True)
    for table in TABLES:
        assert narrow.write(lambda db: db.rows(f"DELETE FROM flask_jobs.{table}")) == []  # noqa: B023


def test_on_postgresql_a_migration_may_take_longer_than_other_statements(
    make_app, postgres_url, add_migration, monkeypatch
):
    make_app(postgres_url).extensions["jobs"].database.prepare()
    add_migration("SELECT pg_sleep(3.2)")
    monkeypatch.setattr(connecting, "SILENCE", 2)
    begin = postgres_database._BEGIN
    monkeypatch.setattr(postgres_database, "_BEGIN", begin.replace("'15s'", "'2s'"))
    database = make_app(postgres_url).extensions["jobs"].database
    assert database.read(migrations.stored_version, "") == FORMAT + 1


def test_on_postgresql_a_migration_that_waits_for_a_table_holds_up_no_writer(
    jobs, make_app, postgres, postgres_url, add_migration
):
    job, app = jobs.job(repr), make_app(postgres_url)
    app.extensions["jobs"].database.prepare()
    add_migration()
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'"
    with ThreadPoolExecutor(1) as pool, app.app_context():
        with psycopg.connect(postgres_url) as dump:
            dump.execute("SELECT 1 FROM flask_jobs.runs")
            migrated = pool.submit(make_app(postgres_url).extensions["jobs"].database.prepare)
            wait_until(lambda: postgres.execute(waiting))
            assert job.enqueue(1).state == "queued"
            assert not migrated.done()
        migrated.result(30)


def test_every_table_has_a_key_as_a_publication_needs(make_app, postgres_url):
    database = make_app(postgres_url).extensions["jobs"].database
    database.write(lambda db: db.rows("CREATE PUBLICATION everything FOR ALL TABLES"))
    listing = "SELECT tablename FROM pg_publication_tables"
    tables = database.read(lambda db: db.column(listing))
    assert set(tables) == {*TABLES, "version"}
    for table in tables:  # The server refuses this for a table without a key.
        database.write(lambda db: db.rows(f"DELETE FROM flask_jobs.{table} WHERE false"))  # noqa: B023


@pytest.mark.parametrize(
    "change",
    [
        "stage = 'parked'",
        "stage = 'failed'",
        "finished_at = 1",
        "kept_until = 1",
        "result = '1'",
        "stage = 'failed', finished_at = 1, result = '1'",
        "stage = 'succeeded', finished_at = 1, fingerprint = 'a'",
        "stage = 'running'",
        "stage = 'running', worker = 'a', started_at = 1, at_step = 1",
    ],
)
@pytest.mark.sqlite_only
def test_a_run_whose_columns_do_not_fit_its_stage_cannot_be_stored(jobs, shop, change):
    jobs.job(repr).enqueue(1)
    with pytest.raises(DataRejected):
        shop.extensions["jobs"].database.write(
            lambda db: db.rows(f"UPDATE flask_jobs.runs SET {change}")
        )


def test_a_view_of_the_apps_stays_or_is_named(connect, monkeypatch):
    database = connect()
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", MIGRATIONS[:2])
        database.write(lambda db: db.rows("CREATE VIEW report AS SELECT job FROM flask_jobs.runs"))
    if database.kind == "sqlite":
        assert connect().read(lambda db: db.rows("SELECT job FROM report")) == []
    else:
        with pytest.raises(DatabaseError, match="the view report"):
            connect().prepare()
