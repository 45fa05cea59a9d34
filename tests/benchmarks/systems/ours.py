"""Flask-Jobs, with no setting but its database."""

import time
from contextlib import suppress

from flask import Flask

from flask_jobs import InvalidArguments, JobScheduler, current_run
from flask_jobs.model.settings import Settings
from tests.benchmarks import workload
from tests.benchmarks.systems import THREADS, Base
from tests.support.waiting import wait_until


def make_app():
    """An app with one trivial view, and no extension yet."""
    app = Flask(__name__)
    app.add_url_rule("/", "index", lambda: "hello")
    return app


def tick():
    workload.note_slot(time.time() - current_run.scheduled_for.timestamp())


def flow(steps, mark):
    workload.perform(0, mark)
    for number in range(steps):
        current_run.step(f"step {number}", nothing)


def nothing():
    pass


class System(Base):
    def __init__(self, url, **config):
        self.app = make_app()
        self.app.config.update(JOBS_DATABASE_URL=url, **config)
        self.jobs = JobScheduler(self.app)
        self.perform = self.jobs.job(workload.perform)
        self.limited = self.jobs.job(name="limited", concurrency=1)(workload.perform)
        self.jobs.job(queue="slots")(tick)
        self.rated = self.jobs.job(name="rated", rate="1/h")(workload.perform)
        self.bulky = self.jobs.job(name="bulky")(lambda text: None)
        self.flow = self.jobs.job(flow)
        self.sleeper = self.jobs.job(name="sleeper")(lambda: current_run.wait("week", "7d"))
        self.gathering = self.jobs.job(name="gathering")(
            lambda count: current_run.gather("all", map(self.bulky.prepare, [""] * count)).succeeded
        )
        if hasattr(self.jobs, "limit"):  # The last release has none.
            provider = self.jobs.limit("provider", rate="1/h")
            tenant = self.jobs.limit("tenant", concurrency=2, per_key=True)
            self.held = self.jobs.job(name="held", limits=[provider, tenant])(workload.perform)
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

    def declare_jobs(self, count):
        self.many = [self.jobs.job(workload.perform, name=f"job-{n}") for n in range(count)]

    def enqueue_spread(self, calls, over, count):
        """Evenly over so many jobs, or keys of the plain or the limited job."""
        targets = {
            "jobs": lambda n: self.many[n],
            "keys": lambda n: self.perform.using(key=f"key-{n:07}"),
            "limited keys": lambda n: self.limited.using(key=f"key-{n:07}"),
        }
        runs = [targets[over](n).enqueue_many(calls[n::count]) for n in range(count)]
        return runs[0][0].id, runs[-1][-1].id

    def enqueue_as(self, level, owner, calls):
        """For the key, the job or the queue of this number."""
        job = self.many[owner] if level == "job" else self.perform.using(**{level: f"of-{owner}"})
        return [run.id for run in job.enqueue_many(calls)]

    def enqueue_flows(self, count, steps):
        runs = self.flow.enqueue_many([(steps, None)] * (count - 1) + [(steps, "last")])
        return runs[0].id, runs[-1].id

    def enqueue_gather(self, count):
        return self.gathering.enqueue(count).id

    def enqueue_followers(self, count, characters):
        """Returns the run that they follow, which waits for `start`."""
        first = self.limited.using(delay="1d").enqueue(0, None)
        at_a_time = min(count, 2**25 // max(1, characters))
        for start in range(0, count, at_a_time):
            self.bulky.using(after=first).enqueue_many(
                [("x" * characters,)] * min(at_a_time, count - start)
            )
        return first.id

    def start(self, run_id):
        self.jobs.runs.get(run_id).retry()

    def time_batch(self, count):
        """Seconds until a batch is stored or refused."""
        began = time.perf_counter()
        with suppress(InvalidArguments):
            self.perform.enqueue_many((0, None) for _ in range(count))
        return time.perf_counter() - began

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
            case "workflows":
                run = self.sleeper.enqueue()
                wait_until(lambda: run.refresh().record.is_waiting)
            case "spent keys":
                first, _ = self.rated.using(key="key").enqueue_many([(0, None)] * 2)
                first.wait(timeout=60).discard()
            case "held":
                first, _ = self.held.using(key="key").enqueue_many([(0, None)] * 2)
                first.wait(timeout=60).discard()
            case "schedules":
                self.jobs.schedules.save("daily", job="tick", every="1d", delay="12h")

    def work(self, queues=None):
        self.jobs.run_and_block(self.app, queues=queues)
