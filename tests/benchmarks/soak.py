"""Shows that a worker and its database stay flat over many runs. Exits with 1 if they grow.

python -m tests.benchmarks.soak [--database sqlite] [--runs 200000]

One stand-alone worker is watched through Linux's /proc. Pruning is as it comes, but runs are kept
for no time, so that a few minutes stand for a history that has reached its full length.
"""

import argparse
import os
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

from flask import Flask

from flask_jobs import JobScheduler, Retry, current_run, job_finished
from tests.support.processes import Process
from tests.support.services import PostgreSQL

ROUND = 5000
"""Runs between two samples."""
ALLOWED_GROWTH = {"memory MiB": 3, "threads": 1, "open files": 4, "connections": 2, "rows": 100}
ALLOWED_GROWTH_IN_SIZE = 0.25
_TABLES = ("runs", "attempts", "messages", "holds", "rate_uses", "workers", "marks")

jobs = JobScheduler()


def create_app(url=None):
    app = Flask(__name__)
    app.config.update(
        JOBS_DATABASE_URL=url or os.environ["SOAK_URL"],
        JOBS_DEFAULTS={"keep": 0},
        JOBS_LEASE=8,  # Maintenance then comes round every 2 s, not every 5.
    )
    jobs.init_app(app)
    return app


@jobs.job
def plain(text):
    return text


@jobs.job
def talkative(text):
    current_run.log(text)
    current_run.progress(1, 1)
    current_run.save_checkpoint(text)


@jobs.job(retry_in=0)
def flaky(text):
    if current_run.attempt == 1:
        raise Retry(text)


@jobs.job(concurrency=4)
async def limited(text):
    return text


@jobs.every("1s", keep_last=10)
def pulse():
    pass


@job_finished.connect
def receive(sender, run):
    return run.result


def _enqueue_a_round(number):
    def calls(percent):
        return [(f"{number} {n} ".ljust(200, "x"),) for n in range(ROUND * percent // 100)]

    parent = plain.using(delay=0.2).enqueue("parent")
    plain.using(after=[parent]).enqueue_many(calls(5))
    talkative.enqueue_many(calls(2))
    flaky.enqueue_many(calls(3))
    limited.using(key=number).enqueue_many(calls(2))
    plain.enqueue_many(calls(88)[1:])


@contextmanager
def _sqlite(folder):
    """Yields the URL, and what measures (bytes, connections) given the worker's open files."""
    path = folder / "jobs.sqlite3"

    def measure(files):
        size = sum(file.stat().st_size for file in folder.glob("jobs.sqlite3*"))
        return size, files.count(f"{path}-wal")

    yield f"sqlite:///{path}", measure


@contextmanager
def _postgresql(folder):
    # Autovacuum looks once a minute by default, which here would be a third of the whole history.
    with PostgreSQL(autovacuum_naptime="2s") as server:
        query = """SELECT pg_database_size('postgres'),
            (SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker')"""
        yield server.url(), lambda files: server.execute(query)[0]


def _sample(pid, measure, database):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    files = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files.append(str(link.readlink()))
    size, connections = measure(files)
    counts = " + ".join(f"(SELECT count(*) FROM flask_jobs.{table})" for table in _TABLES)
    return {
        "memory MiB": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "open files": len(files),
        "connections": connections,
        "rows": database.read(lambda db: db.value(f"SELECT {counts}")),
        "database MiB": size / 2**20,
    }


def _is_worked_and_pruned():
    return not any(jobs.runs.list(job=job, limit=1) for job in (plain, talkative, flaky, limited))


def soak(site, rounds):
    """A sample after each round."""
    with tempfile.TemporaryDirectory() as name, site(folder := Path(name)) as (url, measure):
        app = create_app(url)
        source = f"from {__spec__.name} import *; jobs.run_and_block(create_app())"
        env = {"SOAK_URL": url, "PGAPPNAME": "worker"}
        with (
            app.app_context(),
            closing(app.extensions["jobs"].database) as database,
            Process([sys.executable, "-c", source], log=folder / "log", env=env) as worker,
        ):
            for number in range(rounds):
                _enqueue_a_round(number)
                worker.wait_until(_is_worked_and_pruned, 120, "a round was worked and pruned")
                yield _sample(worker.pid, measure, database)


def report(samples):
    """Print the median of each quarter. True if the last is no higher than the first half."""
    quarter, is_flat = len(samples) // 4, True
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        medians = [median(values[n * quarter : (n + 1) * quarter]) for n in range(4)]
        early = max(medians[:2])  # A SQLite file shrinks now and then, and fills up again.
        allowed = ALLOWED_GROWTH.get(name) or ALLOWED_GROWTH_IN_SIZE * early
        grows = medians[3] - early > allowed
        is_flat &= not grows
        figures = "".join(f"{value:9.1f}" for value in (*medians, max(values)))
        print(f"  {name:14}{figures}  {'GROWS' if grows else 'flat'}", flush=True)
    return is_flat


def main():
    sites = {"sqlite": _sqlite, "postgresql": _postgresql}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--database", choices=sites, help="default: each in turn")
    parser.add_argument("--runs", type=int, default=200_000)
    options = parser.parse_args()
    rounds, verdicts = max(4, options.runs // ROUND), []
    for kind in [options.database] if options.database else sites:
        print(f"{kind}, {rounds * ROUND:,} runs: each quarter's median, and the peak", flush=True)
        verdicts.append(report(list(soak(sites[kind], rounds))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
