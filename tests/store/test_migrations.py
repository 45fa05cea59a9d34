import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from flask_jobs import DatabaseError, JobScheduler
from flask_jobs.store import migrations
from flask_jobs.store.migrations import MIGRATIONS, Migration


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
