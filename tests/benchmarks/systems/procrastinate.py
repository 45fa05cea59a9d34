"""Procrastinate on psycopg 3, with a plain function as its task, which it runs on threads."""

from procrastinate import App, PsycopgConnector

from tests.benchmarks import workload
from tests.benchmarks.systems import THREADS, Base


def _make_app(url):
    app = App(connector=PsycopgConnector(conninfo=url))
    app.task(name="perform")(workload.perform)
    return app


class System(Base):
    def __init__(self, url):
        # A worker's pool belongs to its event loop, so another thread enqueues through its own.
        self.worker = _make_app(url)
        self.producer = _make_app(url)
        self.perform = self.producer.tasks["perform"]

    def install(self):
        with self.producer.open():
            self.producer.schema_manager.apply_schema()

    def connect(self):
        self.producer.open()
        self.producer.check_connection()

    def enqueue(self, seconds, mark):
        self.perform.defer(seconds=seconds, mark=mark)

    def enqueue_many(self, calls):
        self.perform.batch_defer(*({"seconds": seconds, "mark": mark} for seconds, mark in calls))

    def work(self):
        self.worker.run_worker(concurrency=THREADS)
