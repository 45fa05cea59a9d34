"""A commit whose answer is lost, or that the database refuses, costs no run and repeats none."""

import sqlite3
import threading
from collections import Counter
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest

from flask_jobs import current_run, job_finished
from flask_jobs.lifecycle import attempts
from flask_jobs.model.errors import DatabaseError
from flask_jobs.worker.pool import Pool
from tests.chaos.relay import Relay
from tests.support import driver
from tests.support.waiting import wait_until


@pytest.fixture
def losing(database_url, make_app, monkeypatch):
    """An app, and `lose(text)`: the next transaction with that text commits and seems to fail."""
    if database_url.startswith("postgresql"):
        with Relay(database_url) as relay:
            yield make_app(relay.url), lambda text: relay.lose_answer(text.encode())
        return

    # SQLite has no wire to cut. It comes to the same when a sync fails after the write.
    wanted = {}

    class Connection(sqlite3.Connection):
        loss = None

        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.set_trace_callback(self.notice)

        def notice(self, statement):
            for text in [text for text in wanted if text in statement.replace("s_", "s.", 1)]:
                self.loss = wanted.pop(text)

        def commit(self):
            super().commit()
            if self.loss:
                self.loss.set()
                raise sqlite3.OperationalError("disk I/O error")

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Connection))
    (app := make_app(database_url)).extensions["jobs"].database.prepare()
    yield app, lambda text: wanted.setdefault(text, threading.Event())


@pytest.fixture
def finished():
    """How often `job_finished` was sent for each run."""
    counts = Counter()
    with job_finished.connected_to(lambda sender, run: counts.update([run.id])):
        yield counts


@pytest.mark.parametrize(
    "text",
    ["claims = claims + 1", "stats AS stored"],
    ids=["claim", "outcome"],
)
def test_a_run_executes_once_and_is_announced_once_though_an_answer_is_lost(
    jobs, losing, start_worker, finished, text
):
    app, lose = losing
    calls = []

    @jobs.job(rerun_interrupted=False)
    def charge():
        calls.append(current_run.attempt)
        return "charged"

    with app.app_context():
        run = charge.enqueue()
    was_lost = lose(text)
    stop = start_worker(app)

    assert run.wait(30).result == "charged"
    wait_until(lambda: finished)
    stop()
    assert was_lost.is_set()
    assert (calls, finished) == ([1], {run.id: 1})


@pytest.mark.sqlite_only
def test_a_change_that_follows_a_lost_answer_is_announced_only_by_whoever_made_it(
    jobs, losing, start_worker, finished, monkeypatch
):
    app, lose = losing
    already_stored, has_looked = attempts.already_stored, threading.Event()

    def cancel_first(db, outcomes):
        if outcomes:
            run.cancel()
            has_looked.set()
        return already_stored(db, outcomes)

    monkeypatch.setattr(attempts, "already_stored", cancel_first)
    with app.app_context():
        run = jobs.job(lambda: 1 / 0, name="divide", retry_in="1h").enqueue()
    lose("INSERT INTO flask_jobs.attempts")
    stop = start_worker(app)
    assert has_looked.wait(30)
    stop()
    assert finished == {run.id: 1}


def test_a_slot_makes_one_run_though_the_answer_is_lost(jobs, losing, start_worker):
    app, lose = losing
    jobs.every("1h", name="report", overlap="allow")(lambda: None)
    was_lost = lose("INSERT INTO flask_jobs.runs")
    stop = start_worker(app)

    with app.app_context():
        wait_until(lambda: jobs.runs.list(state="succeeded"))
        stop()
        assert was_lost.is_set()
        assert len(jobs.runs.list()) == 1


def test_an_enqueue_whose_answer_is_lost_raises_and_is_not_made_twice(jobs, losing):
    app, lose = losing
    ship = jobs.job(name="ship")(lambda: None)
    lose("INSERT INTO flask_jobs.runs")

    with app.app_context():
        with pytest.raises(DatabaseError):
            ship.enqueue()
        assert len(wait_until(jobs.runs.list)) == 1


def refuse(url, table, column):
    """Have the database itself refuse the word "poison" in a column."""
    if url.startswith("postgresql"):
        with psycopg.connect(url) as connection:
            connection.execute(f"ALTER TABLE flask_jobs.{table} ADD CHECK ({column} !~ 'poison')")
        return
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        for event in ("INSERT", "UPDATE"):
            connection.execute(
                f"""CREATE TRIGGER refuse_{column}_{event} BEFORE {event} ON flask_jobs_{table}
                WHEN new.{column} LIKE '%poison%' BEGIN SELECT RAISE(ABORT, 'not allowed'); END"""
            )


def test_what_the_database_refuses_costs_only_the_run_that_wrote_it(
    jobs, database_url, start_worker, finished, caplog
):
    calls = []

    @jobs.job(attempts=1)
    def write(result=None, line="fine", error=None):
        calls.append(current_run.id)
        current_run.log(line)
        if error:
            raise ValueError(error)
        return result

    innocent = write.enqueue_many([(number,) for number in range(20)])
    bad_result, bad_error = write.enqueue("poison"), write.enqueue(error="poison")
    bad_line = write.enqueue("kept", line="poison")
    innocent += write.enqueue_many([(number,) for number in range(20, 40)])
    for table, column in (("runs", "result"), ("runs", "error"), ("messages", "text")):
        refuse(database_url, table, column)
    start_worker()

    assert [run.wait(30).result for run in innocent] == list(range(40))
    assert all([line.text for line in run.messages()] == ["fine"] for run in innocent)
    for run in (bad_result, bad_error):
        assert run.wait(30).state == "failed"
        assert "database refused" in run.error
        assert f"run {run.id} wrote cannot be stored" in caplog.text
    assert bad_line.wait(30).result == "kept"
    wait_until(lambda: len(finished) == 43)
    assert Counter(calls) == finished
    assert set(finished.values()) == {1}


def test_a_run_that_ended_during_an_outage_does_not_cost_the_next_slot_its_run(
    jobs, shop, clock, start_worker, monkeypatch
):
    database = shop.extensions["jobs"].database
    transact, collect = database._transact, Pool.collect
    is_down, has_ended = threading.Event(), threading.Event()

    def unless_down(*arguments):
        if is_down.is_set():
            raise DatabaseError("It is down.")
        return transact(*arguments)

    def end_the_outage(pool):
        if has_ended.is_set() and is_down.is_set():
            clock.now += timedelta(hours=1)
            is_down.clear()
        if ended := collect(pool):
            has_ended.set()
        return ended

    monkeypatch.setattr(database, "_transact", unless_down)
    monkeypatch.setattr(Pool, "collect", end_the_outage)
    jobs.every("1h", name="sync")(lambda: has_ended.is_set() or is_down.set())
    start_worker()
    wait_until(lambda: has_ended.is_set() and not is_down.is_set())
    wait_until(lambda: [run.finished for run in jobs.runs.list()] == [True, True])
    assert [run.state for run in jobs.runs.list()] == ["succeeded", "succeeded"]


@pytest.mark.sqlite_only
def test_after_a_restore_a_worker_is_listed_before_it_claims(jobs, shop, start_worker, tmp_path):
    @jobs.job
    def look_for_silent_workers():
        return len(driver.rescue(shop)[0])

    start_worker()
    look_for_silent_workers.enqueue().wait(30)
    jobs.backup(backup := tmp_path / "backup")
    assert shop.test_cli_runner().invoke(args=["jobs", "restore", str(backup)]).exit_code == 0
    run = look_for_silent_workers.enqueue().wait(30)
    assert [attempt.ending for attempt in run.history()] == ["succeeded"]
