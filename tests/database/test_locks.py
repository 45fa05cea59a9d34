"""Another program holds the write lock of a SQLite jobs database."""

import sqlite3
import threading
from contextlib import closing

import pytest

from flask_jobs import DatabaseError
from flask_jobs.database import database
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def other(jobs, shop, tmp_path, monkeypatch):
    """Its connection. Our own transactions give up on a lock almost at once."""
    jobs.runs.list()  # Makes the tables.
    monkeypatch.setattr(database, "PATIENCE", 0.05)
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite3", timeout=30)) as connection:
        yield connection


def test_an_enqueue_that_gives_up_says_why_and_stores_nothing(jobs, other):
    echo = jobs.job(repr)
    before = echo.enqueue(1)
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(DatabaseError, match=r"jobs\.sqlite3 stayed locked.*another connection"):
        echo.enqueue(2)
    assert jobs.runs.list() == [before]
    other.rollback()
    after = echo.enqueue(3)
    assert jobs.runs.list() == [after, before]


def test_a_worker_that_runs_out_of_patience_keeps_its_outcome(jobs, other, start_worker, caplog):
    began, ended = threading.Event(), threading.Event()

    @jobs.job
    def slow():
        began.set()
        return ended.wait(30)

    run = slow.enqueue()
    start_worker()
    assert began.wait(30)
    other.execute("BEGIN IMMEDIATE")
    ended.set()
    wait_until(lambda: "The jobs worker is held up" in caplog.text)
    other.rollback()
    assert (run.wait(30).result, len(run.history())) == (True, 1)
