"""Time the admin pages at a million runs and 10,000 schedules.

    python -m tests.benchmarks.admin_pages [--postgres] [--runs N]

A small database, which just fills each page, is timed too. The ratio to it is what the size of the
database costs. Each figure is the least of several requests, made to the two in turn, so that a
busy machine weighs on both alike.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack

from flask import Flask

from flask_jobs import JobScheduler
from tests.support.services import PostgreSQL

ROUNDS = 25
SMALL = (2_000, 30)
PAGES = [
    "/",
    "/?period=week",
    "/runs",
    "/runs?state=failed",
    "/runs?job=job_3",
    "/runs?job=job_3&state=succeeded",
    "/runs?job=job_3&queue=mail",  # Each is common, and no run has both.
    "/runs?search=no-such-text",
    "/failures",
    "/jobs?period=week",
    "/jobs/job_3?period=week",
    "/queues",
    "/runs/all/discard?state=failed",
    "/runs/{run}",
    "/schedules",
    "/schedules?search=no-such-text",
    "/schedules/every-00001",
    "/new-schedule",
    "/workers",
    "/health",
    "/metrics",
]

_NUMBERS = """WITH RECURSIVE numbers (n) AS
(SELECT CAST(:first AS integer) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)"""
_RUNS = f"""{_NUMBERS}
INSERT INTO flask_jobs.runs (id, job, shape, queue, stage, enqueued_at, run_at, started_at,
    finished_at, schedule, attempt, error, arguments)
SELECT '0' || (100000000 + n), 'job_' || (n % 10), '0',
    CASE WHEN n % 10 = 4 THEN 'mail' ELSE 'default' END,
    CASE n % 47 WHEN 0 THEN 'failed' WHEN 1 THEN 'ready' WHEN 2 THEN 'later' ELSE 'succeeded' END,
    :now, :now, :now, CASE WHEN n % 47 NOT IN (1, 2) THEN :now + n % 5 END,
    CASE WHEN n % 47 NOT IN (1, 2) AND n % 2 = 0
        THEN 'every-' || substr('' || (100000 + n / 2 % :schedules), 2) END,
    1, CASE WHEN n % 47 = 0 THEN 'ValueError: no order ' || n END, '[[],{{}}]'
FROM numbers"""
_SCHEDULES = f"""{_NUMBERS}
INSERT INTO flask_jobs.schedules (name, retired, anchor, next_at, moved_at, untrimmed, job,
    on_start, is_expected, needs, edits)
SELECT 'every-' || substr('' || (100000 + n), 2), retired, anchor, next_at + n, moved_at, untrimmed,
    job, on_start, is_expected, needs, edits
FROM numbers, flask_jobs.schedules WHERE name = 'every-00001' AND n <> 1"""
# Ten jobs that run all the time, each with ten buckets of durations and of waits.
_STATS = f"""{_NUMBERS}
INSERT INTO flask_jobs.stats
SELECT :span, (:minute / :span - n / 200) * :span, 0, 'job_' || (n % 10), 'default',
    CASE WHEN n / 10 % 2 = 0 THEN 'succeeded' ELSE 'wait' END, n / 20 % 10, 5, 0.5
FROM numbers"""


def make_site(url, runs, schedules):
    """A test client for such an app, and the id of a run."""
    app = Flask("shop")
    app.config.update(JOBS_DATABASE_URL=url, JOBS_MODE="off", SECRET_KEY="only for timing")
    jobs = JobScheduler(app)
    app.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    declared = [jobs.job(name=f"job_{n}")(lambda: None) for n in range(10)]
    jobs.schedules.save("every-00001", job="job_0", cron="0 8 * * *")
    write = app.extensions["jobs"].database.write
    write(lambda db: db.rows(_SCHEDULES, first=0, last=schedules - 1))
    for span, count in ((1, 61), (60, 25), (240, 48)):
        write(add_stats, span, count if runs > SMALL[0] else 1)
    for first in range(0, runs, 20_000):
        write(add_runs, first, min(first + 20_000, runs), schedules)
    return app.test_client(), declared[0].enqueue().id


def add_stats(db, span, count):
    db.rows(_STATS, first=0, last=200 * count - 1, span=span, minute=int(db.now // 60))


def add_runs(db, first, end, schedules):
    db.rows(_RUNS, first=first, last=end - 1, schedules=schedules, now=db.now)


def milliseconds(http, url):
    start = time.perf_counter()
    response = http.get(url)
    elapsed = time.perf_counter() - start
    assert response.status_code == (503 if url.endswith("health") else 200), url  # No worker.
    return 1000 * elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--runs", type=int, default=1_000_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(PostgreSQL()) if options.postgres else None
        sites = [
            make_site(server.create_database() if server else f"sqlite:///{folder}/{runs}", runs, n)
            for runs, n in (SMALL, (options.runs, 10_000))
        ]
        if server:
            for http, _ in sites:
                database = http.application.config["JOBS_DATABASE_URL"].rpartition("/")[2]
                server.execute("VACUUM ANALYZE", database)  # As autovacuum would have by now.
        print(f"{'page (ms)':34}{'small':>8}{'large':>8}{'÷ small':>9}")
        for page in PAGES:
            rounds = [
                [milliseconds(http, "/admin/jobs" + page.format(run=run)) for http, run in sites]
                for _ in range(ROUNDS)
            ]
            small, large = map(min, zip(*rounds, strict=True))
            print(f"{page:34}{small:8.1f}{large:8.1f}{large / small:9.1f}")


if __name__ == "__main__":
    main()
