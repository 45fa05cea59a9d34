"""Prepared statements, which are only for a direct connection to PostgreSQL."""

import time

from flask_jobs.database.postgres import database as postgres
from flask_jobs.store import lanes

COPIES = """INSERT INTO flask_jobs.runs
(id, job, shape, stage, enqueued_at, run_at, finished_at, arguments)
SELECT '0' || n, 'old', '0', 'succeeded', 0, 0, 0, '[]' FROM generate_series(1, 5000) AS n"""


def warmed_up(make_app, jobs, url):
    """A database with one run, on which a worker has looked for work often."""
    app = make_app(url)
    jobs.job(name="work")(lambda: None).enqueue()
    database = app.extensions["jobs"].database
    for _ in range(20):
        database.read(lanes.lanes)
    return database


def count_prepared(db):
    return db.value("SELECT count(*) FROM pg_prepared_statements")


def test_statements_are_prepared_on_a_direct_connection(make_app, jobs, postgres_url):
    assert warmed_up(make_app, jobs, postgres_url).read(count_prepared) > 0


def test_none_is_prepared_behind_a_pooler(make_app, jobs, pgbouncer_url):
    assert warmed_up(make_app, jobs, pgbouncer_url).read(count_prepared) == 0


def test_a_plan_for_a_nearly_empty_table_does_not_outlast_its_growth(make_app, jobs, postgres_url):
    def rows_read(db):
        statement = "SELECT idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'runs'"
        before = db.value(statement)
        assert len(lanes.lanes(db)) == 1
        return db.value(statement) - before

    database = warmed_up(make_app, jobs, postgres_url)
    database.write(lambda db: db.rows(COPIES))
    time.sleep(postgres._PLANS_LAST)
    assert database.read(rows_read) < 10


def test_a_small_key_is_found_without_reading_the_runs_of_a_large_one(make_app, jobs, postgres_url):
    def rows_read(db):
        statement = "SELECT idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'runs'"
        [lane], before = lanes.lanes(db), db.value(statement)
        for _ in range(15):  # Often enough for the server to settle on one plan for all keys.
            assert lanes.firsts_of_keys(db, lane.lane, ["small"]) == [small.id]
            assert lanes.first_of(db, [lane], "small") == small.id
            assert [run.id for run in lanes.front(db, lane.lane, 2, "small")] == [small.id]
        return db.value(statement) - before

    database = make_app(postgres_url).extensions["jobs"].database
    work = jobs.job(name="work")(lambda: None)
    # A long key makes the index of keys the larger one, and the other then looks cheaper.
    work.using(key="large" * 30).enqueue_many([()] * 3000)
    database.write(lambda db: db.rows("ANALYZE flask_jobs.runs"))
    small = work.using(key="small").enqueue()
    assert database.write(rows_read) < 100
