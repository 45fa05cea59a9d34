"""Fixtures for an app in the test's own process, on each kind of database."""

import threading
from datetime import UTC, datetime

import pytest
from flask import Flask

from flask_jobs import JobScheduler
from flask_jobs.hosts import standalone
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from flask_jobs.worker.inline import InlineWorker


@pytest.fixture
def jobs():
    return JobScheduler()


@pytest.fixture
def make_app(jobs, tmp_path):
    """`make_app(url, scheduler=jobs, **config)` returns an app that is set up with it."""
    made = []

    def make(url, scheduler=jobs, **config):
        app = Flask("shop", instance_path=str(tmp_path / "instance"))
        app.config.update(JOBS_DATABASE_URL=url, SECRET_KEY="only for tests", **config)
        scheduler.init_app(app)
        made.append(app)
        return app

    yield make
    for app in made:
        if database := vars(app.extensions["jobs"]).get("database"):
            database.close()


@pytest.fixture
def shop(make_app, database_url):
    """An app with its context pushed. Its config may be changed until it is first used.

    It is not called `app`, for which pytest-flask would push a request context.
    """
    app = make_app(database_url)
    with app.app_context():
        yield app


class Clock:
    def __init__(self):
        self.now = datetime(2030, 1, 7, 12, 0, tzinfo=UTC)

    def __call__(self):
        return self.now.timestamp()


@pytest.fixture
def clock(shop):
    """Stops the database's clock at noon on Monday 7 January 2030. Set `clock.now` to move it."""
    shop.extensions["jobs"].database.clock = clock = Clock()
    return clock


@pytest.fixture
def drain(shop):
    """`drain(app=shop)` does all that is due on this thread, and returns nothing."""
    workers = {}

    def drain(app=shop):
        worker = workers.setdefault(app, InlineWorker(app.extensions["jobs"]))
        while worker.step() is not None:
            pass

    return drain


@pytest.fixture
def start_worker(shop):
    """`start_worker(app=shop, **options)` starts a real worker, and returns what stops it."""
    stoppers = []

    def start(app=shop, **options):
        stop = threading.Event()
        client = app.extensions["jobs"]
        thread = threading.Thread(
            target=standalone.run_and_block, args=(client,), kwargs={"stop": stop, **options}
        )

        def stop_and_wait():
            stop.set()
            client.wake()
            thread.join()

        thread.start()
        stoppers.append(stop_and_wait)
        return stop_and_wait

    yield start
    for stop_and_wait in stoppers:
        stop_and_wait()


@pytest.fixture
def claim(shop):
    """`claim(count, worker=)` takes runs as a worker with so many free threads, and runs none."""
    client = shop.extensions["jobs"]

    claimers = {}

    def claim(count, worker="a worker", **capacity):
        claimer = claimers.setdefault(worker, Claimer(client, worker))
        return client.database.write(claimer.claim, Capacity(count, **capacity))

    return claim
