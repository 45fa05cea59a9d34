"""On PostgreSQL, an old snapshot does not make each look for ready runs longer."""

import random
from datetime import timedelta

import psycopg
import pytest

from flask_jobs.store import lanes
from flask_jobs.worker.claiming import bookmarks
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from flask_jobs.worker.rescue import rescue


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


@pytest.fixture
def claimer(shop, monkeypatch):
    """One for which every look at everything is slow, and the next is an hour later."""
    monkeypatch.setattr(bookmarks, "_SLOW", 0)
    monkeypatch.setattr(bookmarks, "_REST_FOR_EACH_SECOND", 1e12)
    monkeypatch.setattr(bookmarks, "_LONGEST_REST", 3600)
    claimer = Claimer(shop.extensions["jobs"], "a worker")
    claimer.bookmarks.are_allowed = True
    return claimer


def test_a_claim_reads_no_dead_entries(jobs, shop, clock, claimer, postgres_url):
    job, write = jobs.job(repr), shop.extensions["jobs"].database.write

    def entries_read(db):
        index = "CAST('flask_jobs.flask_jobs_runs_ready' AS regclass)"
        statement = f"SELECT pg_stat_get_xact_tuples_returned({index})"
        before = db.value(statement)
        assert len(claimer.claim(db, Capacity(4))) == 1
        return db.value(statement) - before

    job.enqueue_many([(n,) for n in range(300)])
    with psycopg.connect(postgres_url) as report:
        report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        write(claimer.claim, Capacity(300))
        clock.now += timedelta(seconds=2)
        assert write(claimer.claim, Capacity(4)) == []
        job.enqueue(0)
        assert write(entries_read) < 10
        claimer.bookmarks.are_allowed = False
        job.enqueue(0)
        assert write(entries_read) > 300


def test_the_same_lanes_and_fronts_are_found_as_without(jobs, shop, clock, claimer):
    chance, database = random.Random(1), shop.extensions["jobs"].database
    declared = [jobs.job(repr, name=name) for name in ("a", "a b", "é", "z")]

    def compare(db):
        found = sorted(claimer.bookmarks.lanes(db))
        assert found == sorted(lanes.lanes(db))
        for lane in found:
            assert lanes.front_from(db, lane, 3) == lanes.front(db, lane.lane, 3)
        return len(found)

    seen = 0
    for _ in range(60):
        options = {"priority": chance.randint(-1, 1), "key": chance.choice([None, "k"])}
        chance.choice(declared).using(**options).enqueue_many([(1,)] * chance.randint(1, 3))
        seen += database.write(compare)
        database.write(claimer.claim, Capacity(chance.randint(0, 3)))
        clock.now += timedelta(seconds=chance.choice([0, 2]))
    assert seen > 100


def test_a_run_that_comes_back_is_found_by_the_next_whole_look(jobs, shop, clock, claimer):
    write, run = shop.extensions["jobs"].database.write, jobs.job(repr).enqueue(1)
    write(claimer.claim, Capacity(1))
    clock.now += timedelta(seconds=2)
    write(claimer.claim, Capacity(1))
    write(rescue)
    assert write(claimer.claim, Capacity(1)) == []
    claimer.bookmarks._rests_until = 0
    assert [found.id for found in write(claimer.claim, Capacity(1))] == [run.id]
