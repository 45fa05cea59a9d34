import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest

from flask_jobs import DatabaseError, JobScheduler
from flask_jobs.model.parameters import FORMAT
from flask_jobs.store import migrations
from flask_jobs.store.migrations import MIGRATIONS, Index, Migration
from tests.support.waiting import wait_until


@pytest.fixture
def connect(make_app, database_url):
    """Each call is another process's first contact with the database."""
    return lambda **config: (
        make_app(database_url, JobScheduler(), **config).extensions["jobs"].database
    )


def upgrade(connect, monkeypatch, migration):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, migration])
        connect().prepare()


def test_many_first_uses_at_once_make_the_tables_once(connect):
    databases = [connect() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(
            lambda database: database.read(migrations.stored_version, ""), databases
        )
    assert list(versions) == [len(MIGRATIONS)] * 8


def test_the_previous_release_works_on_beside_a_migration(jobs, connect, drain, monkeypatch):
    job = jobs.job(repr)
    before = job.enqueue(1)
    addition = Migration(["ALTER TABLE flask_jobs.runs ADD COLUMN colour text"], usable_from=1)
    upgrade(connect, monkeypatch, addition)
    after = job.enqueue(2)
    drain()
    assert (before.refresh().result, after.refresh().result) == ("1", "2")
    assert connect().read(migrations.stored_version, "") == len(MIGRATIONS) + 1


def test_a_migration_that_fails_changes_nothing(connect, monkeypatch):
    connect().prepare()
    broken = Migration(["CREATE TABLE flask_jobs.half (id integer)", "nonsense"], usable_from=1)
    with pytest.raises(DatabaseError, match="nonsense"):
        upgrade(connect, monkeypatch, broken)
    assert not connect().read(lambda db: db.has_table("half"))


def test_a_database_of_a_newer_release_is_refused_by_name(connect, monkeypatch):
    upgrade(connect, monkeypatch, Migration([], usable_from=len(MIGRATIONS) + 1))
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


def test_with_auto_migrate_off_older_tables_are_left_until_the_upgrade(connect, monkeypatch):
    connect().prepare()
    addition = Migration(["CREATE TABLE flask_jobs.colours (id integer)"], usable_from=1)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, addition])
    database = connect(JOBS_AUTO_MIGRATE=False)
    for _ in range(2):
        with pytest.raises(DatabaseError, match=r"older release.*flask jobs upgrade"):
            database.prepare_once()
    database.prepare(migrate=True)
    assert database.read(lambda db: db.has_table("colours"))


def test_a_role_without_ddl_rights_that_finds_older_tables_is_told_the_command(
    make_app, postgres, postgres_url, monkeypatch
):
    owner = make_app(postgres_url).extensions["jobs"].database
    owner.prepare()
    name = urlsplit(postgres_url).path[1:]
    role = f"rows_only_{name}"
    postgres.execute(
        f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA flask_jobs TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA flask_jobs TO {role}""",
        name,
    )
    addition = Migration(["ALTER TABLE flask_jobs.runs ADD COLUMN colour text"], usable_from=1)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, addition])
    narrow = make_app(postgres_url.replace("postgres@", f"{role}@")).extensions["jobs"].database
    with pytest.raises(DatabaseError, match="flask jobs upgrade"):
        narrow.prepare_once()
    owner.prepare(migrate=True)
    assert narrow.read(migrations.stored_version, "") == len(MIGRATIONS) + 1


def test_the_format_is_that_of_the_last_migration():
    assert len(MIGRATIONS) == FORMAT


COLOURS = Migration(
    ["ALTER TABLE flask_jobs.runs ADD COLUMN colour text"],
    usable_from=1,
    indexes=[Index("runs_by_colour", "flask_jobs.runs (colour, id) WHERE colour IS NOT NULL")],
)


def has_index(database):
    """Whether the index of `COLOURS` can be used."""
    index = {
        "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'flask_jobs_runs_by_colour'",
        "postgresql": """SELECT 1 FROM pg_index JOIN pg_class ON oid = indexrelid
            WHERE relname = 'flask_jobs_runs_by_colour' AND indisvalid""",
    }[database.kind]
    return database.read(lambda db: bool(db.rows(index)))


def test_a_new_database_gets_its_indexes_at_once(connect, monkeypatch):
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, COLOURS])
    database = connect()
    assert (has_index(database), database.read(migrations.unfinished)) == (True, {})


def test_enqueuing_waits_for_no_slow_part_and_workers_finish_those(
    jobs, make_app, database_url, start_worker, monkeypatch
):
    job = jobs.job(repr).using(delay="1h")
    job.enqueue(0)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, COLOURS])
    apps = [make_app(database_url) for _ in range(3)]
    database = apps[0].extensions["jobs"].database
    with apps[0].app_context():
        job.enqueue(1)
    assert not has_index(database)

    for app in apps:
        start_worker(app)
    wait_until(lambda: not database.read(migrations.unfinished))
    assert has_index(database)


def test_on_postgresql_an_index_outlasts_timeouts_and_a_cut_and_holds_up_no_writer(
    jobs, make_app, postgres, postgres_url, monkeypatch
):
    job, name = jobs.job(repr), urlsplit(postgres_url).path[1:]
    app = make_app(postgres_url)
    app.extensions["jobs"].database.prepare()
    postgres.execute(f"ALTER DATABASE {name} SET statement_timeout = '100ms'")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, COLOURS])
    database = make_app(postgres_url).extensions["jobs"].database
    database.prepare()

    def builders():
        return postgres.execute(
            f"""SELECT pid FROM pg_stat_activity WHERE datname = '{name}' AND state = 'active'
            AND query LIKE '% INDEX CONCURRENTLY%' AND now() - query_start > '300ms'"""
        )

    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as slow, app.app_context():
        slow.execute("UPDATE flask_jobs.runs SET priority = 0")  # A build waits for this one.
        cut = pool.submit(database.finish_migrations)
        [(pid,)] = wait_until(builders)
        assert job.enqueue(1).state == "queued"
        assert database._build_index(*COLOURS.indexes) is False
        postgres.execute(f"SELECT pg_terminate_backend({pid})")
        assert isinstance(cut.exception(30), DatabaseError)
    database.finish_migrations()
    assert has_index(database)


def test_on_postgresql_a_migration_that_waits_for_a_table_holds_up_no_writer(
    jobs, make_app, postgres, postgres_url, monkeypatch
):
    job, app = jobs.job(repr), make_app(postgres_url)
    app.extensions["jobs"].database.prepare()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, COLOURS])
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'"
    with ThreadPoolExecutor(1) as pool, app.app_context():
        with psycopg.connect(postgres_url) as dump:
            dump.execute("SELECT 1 FROM flask_jobs.runs")
            migrated = pool.submit(make_app(postgres_url).extensions["jobs"].database.prepare)
            wait_until(lambda: postgres.execute(waiting))
            assert job.enqueue(1).state == "queued"
            assert not migrated.done()
        migrated.result(30)
