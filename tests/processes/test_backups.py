"""Reading, copying and replacing the files of a SQLite jobs database loses nothing."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.waiting import wait_until

SOURCE = """
    import shutil, sqlite3
    from pathlib import Path

    FOLDER = Path("instance")

    def read_all_files():
        for file in FOLDER.iterdir():
            try:
                file.open("rb").close()
            except FileNotFoundError:
                pass

    @jobs.job
    def archive():
        shutil.make_archive("backup", "zip", FOLDER)
        note("archived")

    @jobs.job
    def work(number=0): ...

    def fill(count):
        for number in range(count):
            work.using(delay="1d").enqueue(number)

    app.get("/fill/<int:count>")(lambda count: str(fill(count)))
    app.get("/archive", endpoint="archive")(lambda: archive.enqueue().id)
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "instance" / "jobs.sqlite3"


@pytest.fixture
def project(make_project, file):
    with make_project(f"sqlite:///{file}") as project:
        project.write(SOURCE)
        yield project


def ask(file, statement):
    """As any other program would."""
    with closing(sqlite3.connect(file, timeout=30)) as connection:
        return connection.execute(statement).fetchone()[0]


def count(file):
    assert ask(file, "PRAGMA integrity_check") == "ok"
    return ask(file, "SELECT count(*) FROM flask_jobs_runs WHERE job = 'work'")


def run(project, code, exit_code=0):
    process = project.python("-c", f"from app import *\n{code}")
    assert process.wait(60) == exit_code, process.output
    return process.output


def fill_and_crash(project, runs):
    """Leaves the runs in the WAL alone."""
    never_quiet = "import flask_jobs.database.sqlite.connections as c; c._QUIET = 600"
    run(project, f"{never_quiet}; fill({runs}); os.kill(os.getpid(), 9)", -9)


@pytest.mark.parametrize("next_reader", ["doctor", "another program"])
def test_a_job_that_zips_the_instance_folder_costs_no_run(project, file, next_reader):
    server = project.serve("gunicorn-sync")
    server.get("/fill/5")
    server.get("/archive")
    project.wait("archived")
    if next_reader == "doctor":
        assert project.flask("jobs", "doctor").wait() == 0
    else:
        assert count(file) == 5
    server.get("/fill/20")

    assert count(file) == 25
    server.kill()
    assert count(file) == 25


def test_files_that_are_read_in_the_middle_of_every_write_stay_whole(project, file):
    writer = """
def keep_reading():
    while True:
        read_all_files()
threading.Thread(target=keep_reading, daemon=True).start()
sys.setswitchinterval(1e-5)
for number in range(400):
    assert work.using(delay="1d").enqueue(number).refresh().args == (number,)
"""
    run(project, "fill(1)")
    writers = [project.python("-c", f"from app import *\n{writer}") for _ in range(3)]
    wait_until(lambda: count(file) and not any(process.running for process in writers), 120)

    assert [(process.wait(), process.output) for process in writers] == [(0, "")] * 3
    assert count(file) == 1201


def test_a_reader_keeps_its_snapshot_although_its_process_reads_the_files(project):
    reader = """
fill(300)
def look(db):
    db.rows("SELECT 1 FROM flask_jobs.marks")
    read_all_files()
    note("reading")
    wait_for("changed")
    return db.value("SELECT count(*) FROM flask_jobs.runs WHERE priority = 0")
print(app.extensions["jobs"].database.read(look))
"""
    process = project.python("-c", f"from app import *\n{reader}")
    project.wait("reading")
    change = "lambda db: db.rows('UPDATE flask_jobs.runs SET priority = priority + 1')"
    run(project, f"for _ in range(30): app.extensions['jobs'].database.write({change})")
    project.open("changed")
    assert (process.wait(), process.output) == (0, "300\n")


def test_a_fork_does_not_keep_the_lock_of_its_killed_parent(project, file):
    crash = """
fill(1)
if not os.fork():
    wait_for("never")
app.extensions["jobs"].database.write(lambda db: os.kill(os.getpid(), 9))
"""
    run(project, crash, -9)
    run(project, "fill(1)")
    assert count(file) == 2


@pytest.mark.parametrize("mode", ["timer", "off"])
def test_a_quiet_database_is_whole_in_its_one_file(project, file, tmp_path, mode):
    project.serve("gunicorn-sync", env={"FLASK_JOBS_MODE": mode}).get("/fill/8")
    wait_until(lambda: not file.with_name("jobs.sqlite3-wal").stat().st_size)
    assert count(shutil.copy(file, tmp_path / "copy")) == 8


@pytest.mark.parametrize("name", ["gunicorn-sync", "waitress"])
def test_a_cleanly_stopped_database_is_whole_in_its_one_file(project, file, tmp_path, name):
    project.write(
        SOURCE + "\n    import flask_jobs.database.sqlite.connections as c; c._QUIET = 600"
    )
    server = project.serve(name)
    wait_until(lambda: project.flask("jobs", "doctor").wait() == 0)
    server.get("/fill/8")
    server.terminate()
    assert count(shutil.copy(file, tmp_path / "copy")) == 8


def test_a_backup_of_a_busy_app_is_whole_and_a_restore_brings_it_back(project, file, tmp_path):
    server = project.serve("gunicorn-sync", workers=2)
    server.get("/fill/8")
    busy = project.python("-c", "from app import *\nwhile True: fill(1); note('filled')")
    project.wait("filled")
    assert project.flask("jobs", "backup", "nightly.db").wait() == 0
    saved = count(tmp_path / "nightly.db")
    project.wait("filled", saved)
    busy.kill()
    latest = count(file)

    assert project.flask("jobs", "restore", "nightly.db").wait() == 0
    server.get("/fill/3")
    assert 8 < saved < latest
    assert count(file) == saved + 3
    [kept] = (f for f in file.parent.glob("*.before-*") if not f.name.endswith("-wal"))
    assert count(kept) in (latest, latest + 1)  # The kill may have come halfway through a commit.
    assert project.app.work.enqueue().wait(30).state == "succeeded"


@pytest.mark.parametrize(
    ("made_by", "put_back", "is_live"),
    [
        ("cp", shutil.move, False),
        ("sqlite", shutil.move, True),
        ("us", shutil.copyfile, False),
        ("us", shutil.copyfile, True),
    ],
)
def test_the_wal_of_the_old_file_is_not_replayed_onto_a_backup(
    project, file, tmp_path, made_by, put_back, is_live
):
    if is_live and put_back is shutil.copyfile:
        put_back = lambda backup, file: (file.unlink(), shutil.copyfile(backup, file))  # noqa: E731
    backup = tmp_path / "backup.db"
    make = {
        "cp": "app.extensions['jobs'].database.flush(); shutil.copy('instance/jobs.sqlite3', %r)",
        "sqlite": "sqlite3.connect('instance/jobs.sqlite3').backup(sqlite3.connect(%r))",
        "us": "jobs.backup(%r)",
    }
    run(project, f"fill(8); {make[made_by] % str(backup)}")
    if is_live:
        never_quiet = "import flask_jobs.database.sqlite.connections as c; c._QUIET = 600"
        code = f"{never_quiet}; fill(50); note('filled'); wait_for('moved'); fill(1)"
        live = project.python("-c", f"from app import *\n{code}")
        project.wait("filled")
    else:
        fill_and_crash(project, 50)

    put_back(backup, file)
    assert "is not its own, so it is not applied" in run(project, "fill(1)")
    if is_live:
        project.open("moved")
        assert (live.wait(), live.output) == (0, "")
    assert count(file) == 9 + is_live


def test_the_wal_of_a_folder_that_was_copied_whole_is_replayed(project, file, tmp_path):
    fill_and_crash(project, 50)
    archive = shutil.make_archive(tmp_path / "folder", "zip", file.parent)
    shutil.rmtree(file.parent)
    shutil.unpack_archive(archive, file.parent)

    assert run(project, "fill(1)") == ""
    assert count(file) == 51


def test_a_restore_reads_the_wal_beside_its_backup_and_mends_a_corrupt_file(
    project, file, tmp_path
):
    fill_and_crash(project, 50)
    shutil.copytree(file.parent, tmp_path / "copy")
    file.write_bytes(b"nonsense" * 1000)

    assert project.flask("jobs", "restore", "copy/jobs.sqlite3").wait() == 0
    assert count(file) == 50
