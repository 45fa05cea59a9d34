"""Flask-Jobs, with no setting but its database."""

import time

from flask import Flask

from flask_jobs import JobScheduler, current_run
from flask_jobs.model.settings import Settings
from tests.benchmarks import workload
from tests.benchmarks.systems import THREADS, Base


def make_app():
    """An app with one trivial view, and no extension yet."""
    app = Flask(__name__)
    app.add_url_rule("/", "index", lambda: "hello")
    return app


def tick():
    workload.note_slot(time.time() - current_run.scheduled_for.timestamp())


class System(Base):
    def __init__(self, url, **config):
        self.app = make_app()
        self.app.config.update(JOBS_DATABASE_URL=url, **config)
        self.jobs = JobScheduler(self.app)
        self.perform = self.jobs.job(workload.perform)
        self.limited = self.jobs.job(name="limited", concurrency=1)(workload.perform)
        self.jobs.job(queue="slots")(tick)
        assert Settings.read(self.app.config).threads == THREADS

    def install(self):
        with self.app.app_context():
            self.jobs.runs.list(limit=1)

    def connect(self):
        self.install()
        self.app.app_context().push()  # As in a view.

    def enqueue(self, seconds, mark):
        self.perform.enqueue(seconds, mark)

    def enqueue_many(self, calls):
        """Returns the first and the last id, which tell these runs from any seeded ones."""
        runs = self.perform.enqueue_many(calls)
        return runs[0].id, runs[-1].id

    def enqueue_with_keys(self, calls):
        runs = [self.limited.using(key=f"key-{n:07}").enqueue(*c) for n, c in enumerate(calls)]
        return runs[0].id, runs[-1].id

    def prepare_calls(self, at_once):
        """Declare an async job, whose runs share one HTTP client."""
        import httpx  # Only this measure pays for its import.

        client = httpx.AsyncClient(limits=httpx.Limits(), timeout=60, trust_env=False)
        self.app.config["JOBS_ASYNC_RUNS"] = at_once

        @self.jobs.job(attempts=1)
        async def call(url, is_last):
            if is_last:
                workload.notes.send(None)
            (await client.get(url)).raise_for_status()

        self.call = call

    def enqueue_calls_to(self, url, count):
        self.prepare_calls(count)
        runs = self.call.enqueue_many([(url, n == count - 1) for n in range(count)])
        return runs[0].id, runs[-1].id

    def add_schedules(self, starts):
        for number, start in enumerate(starts):
            delay = (start - time.time()) % 1
            self.jobs.schedules.save(f"tick-{number}", job="tick", every=1, delay=delay)

    def add_original(self, kind):
        """Store, through the public interface, the one row of which a seed is made of copies."""
        match kind:
            case "history":
                self.perform.enqueue(0, None).wait(timeout=60)
            case "waiting":
                self.perform.using(priority=-1).enqueue(0, None)
            case "full key":
                self.limited.using(key="full").enqueue(3600, None)
            case "schedules":
                self.jobs.schedules.save("daily", job="tick", every="1d", delay="12h")

    def work(self, queues=None):
        self.jobs.run_and_block(self.app, queues=queues)
