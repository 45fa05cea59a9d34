"""The life of a SQLite jobs file: its first use, its size, and how it is named."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from flask_jobs.database.sqlite import SQLite
from flask_jobs.database.sqlite.connections import uri_of
from tests.support.waiting import wait_until


@pytest.fixture
def file(tmp_path):
    return tmp_path / "jobs.sqlite3"


@pytest.fixture
def database_url(file):
    return f"sqlite:///{file}"


def test_threads_that_first_use_a_file_together_log_nothing(tmp_path, caplog):
    barrier = threading.Barrier(6)

    def first_use(database):
        barrier.wait()
        return database.read(lambda db: db.has_table("runs"))

    with ThreadPoolExecutor(6) as pool:
        for number in range(40):
            with closing(SQLite(tmp_path / f"{number}" / "jobs.sqlite3")) as database:
                assert all(pool.map(first_use, [database] * 6))
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\files\shop\jobs.sqlite3"), "file:////files/shop/jobs.sqlite3"),
        (PureWindowsPath(r"C:\shop\jobs.sqlite3"), "file:///C:/shop/jobs.sqlite3"),
        (PurePosixPath("/srv/50%?#/jobs.sqlite3"), "file:///srv/50%25%3F%23/jobs.sqlite3"),
    ],
)
def test_sqlite_takes_the_uri_of_any_path(path, uri):
    assert uri_of(path) == uri
    with pytest.raises(sqlite3.OperationalError, match="unable to open"):  # Not "invalid uri".
        sqlite3.connect(f"{uri}?mode=ro", uri=True)


def test_a_file_behind_a_link_works(jobs, make_app, tmp_path, file):
    (link := tmp_path / "link.sqlite3").symlink_to(file)
    with make_app(f"sqlite:///{link}").app_context():
        assert jobs.job(repr).enqueue(1).refresh().args == (1,)
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_checkpoint_never_runs_beside_a_write(file):
    with closing(SQLite(file)) as writer, closing(SQLite(file)) as other:
        other.write(lambda db: db.rows("INSERT INTO flask_jobs.marks VALUES ('a', '', NULL)"))

        def flush_meanwhile(db):
            before = file.read_bytes()
            other.flush()
            return file.read_bytes() == before

        assert writer.write(flush_meanwhile)


def test_space_is_given_back_after_pruning(jobs, shop, start_worker, file):
    shop.config["JOBS_LEASE"] = 4
    job = jobs.job(len)
    kept = job.using(delay="1d").enqueue("kept")
    job.using(keep=0).enqueue_many([("x" * 500_000,)] * 40)
    wait_until(lambda: file.stat().st_size > 20_000_000)
    start_worker()
    wait_until(lambda: file.stat().st_size < 5_000_000)
    assert kept.refresh().args == ("kept",)
