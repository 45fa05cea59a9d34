"""Deleting a SQLite database's `-wal` or `-shm` under a live app loses no run that it accepted."""

import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs.database.sqlite import SQLite, connections
from flask_jobs.model.errors import DatabaseError
from tests.support.waiting import wait_until

SOURCE = """
    app.register_blueprint(jobs.blueprint)

    @jobs.job
    def work(): ...

    def fill(count):
        return [work.enqueue().id for _ in range(count)]

    def token():
        return app.test_cli_runner().invoke(args=["jobs", "token", "monitor"]).stdout.strip()
"""
# Its runs stay in the WAL alone, and only a write can make it notice anything.
NO_WATCHER = "import flask_jobs.database.sqlite.connections as c; c._QUIET = 600"
ADVICE = "was deleted while in use.*Stop every program"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "jobs.sqlite3"


@pytest.fixture
def project(project):
    project.write(SOURCE)
    return project


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "_RECOVERY", 0)


def start(project, code):
    return project.python("-c", f"from app import *\n{code}")


def delete(file, endings=("-wal", "-shm")):
    for ending in endings:
        Path(f"{file}{ending}").unlink(missing_ok=True)


def open_and_close(file):
    """Another program makes new files in place of the missing ones, and cannot remove them."""
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("SELECT * FROM sqlite_master").fetchall()


def put_another_wal(file):
    """As a deploy does that brings along the developer's own."""
    other = file.with_name("other.db")
    with closing(sqlite3.connect(other, isolation_level=None)) as connection:
        connection.executescript("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE notes (text)")
        Path(f"{other}-wal").replace(f"{file}-wal")


def stored(file):
    with closing(sqlite3.connect(file, timeout=30)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {id for (id,) in connection.execute("SELECT id FROM flask_jobs_runs")}


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda file: delete(file, ["-wal"]), id="wal"),
        pytest.param(lambda file: delete(file, ["-shm"]), id="shm"),
        pytest.param(lambda file: (delete(file), open_and_close(file)), id="both, and made anew"),
        pytest.param(put_another_wal, id="replaced"),
    ],
)
def test_a_new_process_waits_while_an_old_one_saves_its_runs(project, file, impatient, spoil):
    steps = "wait_for('spoilt'); fill(1); os.kill(os.getpid(), 9)"
    old = start(project, f"{NO_WATCHER}; fill(20); note('filled', token=token()); {steps}")
    monitor = {"Authorization": f"Bearer {project.wait('filled')[0].token}"}
    spoil(file)

    with pytest.raises(DatabaseError, match=ADVICE):
        project.app.fill(1)
    health = project.app.app.test_client().get("/admin/jobs/health", headers=monitor)
    assert (health.status_code, health.json["status"]) == (503, "down")

    project.open("spoilt")
    assert old.wait() == -9
    project.app.fill(1)
    assert len(stored(file)) == 22


def test_busy_and_idle_processes_go_on_by_themselves(project, file):
    quick = "import flask_jobs.database.sqlite.connections as c; c._QUIET = 0.05"
    loop = "while True: note('accepted', id=work.enqueue().id); time.sleep(0.005)"
    idle = start(project, f"{quick}; jobs.runs.list(); note('idle'); wait_for('never')")
    project.wait("idle")
    busy = [start(project, f"{quick}\n{loop}") for _ in range(2)]

    def each_accepts_more():
        for process in busy:
            so_far = len(project.notes("accepted", pid=process.pid))
            project.wait("accepted", so_far + 5, pid=process.pid)

    for _ in range(3):
        each_accepts_more()
        delete(file)
    each_accepts_more()
    for process in (idle, *busy):
        assert process.running
        process.kill()

    assert {note.id for note in project.notes("accepted")} <= stored(file)
    assert "Have your deploys leave jobs.sqlite3* alone" in idle.output


def test_a_process_that_stops_saves_its_runs_although_it_is_not_the_last(project, file):
    writer = start(project, f"{NO_WATCHER}; fill(20); note('filled'); wait_for('deleted')")
    project.wait("filled")
    with closing(sqlite3.connect(file)) as other:
        other.execute("SELECT * FROM sqlite_master").fetchall()
        delete(file)
        project.open("deleted")
        assert writer.wait() == 0
        (copy := file.with_name("copy")).write_bytes(file.read_bytes())
    assert len(stored(copy)) == 20


def test_a_run_that_cannot_be_saved_is_not_accepted(project, file, impatient):
    before = project.app.fill(3)
    with closing(sqlite3.connect(file, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sqlite_master").fetchall()  # This holds up checkpoints.
        delete(file)
        with pytest.raises(DatabaseError, match=ADVICE):
            project.app.fill(1)
    after = project.app.fill(1)
    assert {*before, *after} <= stored(file)


@pytest.mark.parametrize("has_used_jobs", [True, False])
def test_a_session_on_the_same_file_is_refused_until_the_app_has_closed_it(
    project, file, impatient, monkeypatch, has_used_jobs
):
    monkeypatch.setattr(connections, "_UNUSED", 0)
    engine, database = sa.create_engine(project.url), project.app.app.extensions["jobs"].database

    def enqueue():
        with Session(engine) as session, session.begin():
            return project.app.work.using(session=session).enqueue().id

    accepted = {*project.app.fill(1), enqueue()}
    if has_used_jobs:
        database._connections._look()
    else:
        database.close()
    delete(file)
    if has_used_jobs:
        Path(f"{file}-wal").touch(), Path(f"{file}-shm").touch()

    for attempt in (enqueue, project.app.work.enqueue, enqueue):
        with pytest.raises(DatabaseError, match=ADVICE):
            attempt()
    engine.dispose()
    accepted |= {*project.app.fill(1), enqueue()}
    engine.dispose()
    assert stored(file) == accepted


def test_a_process_that_stops_using_the_database_keeps_no_thread_and_no_wal(file, monkeypatch):
    monkeypatch.setattr(connections, "_QUIET", 0.01)
    monkeypatch.setattr(connections, "_UNUSED", 0.01)
    threads = set(threading.enumerate())
    with closing(SQLite(file)) as database:
        database.prepare()
        wait_until(lambda: set(threading.enumerate()) <= threads)
        assert list(file.parent.iterdir()) == [file]
        assert database.read(lambda db: db.has_table("runs"))
