"""huey on SQLite: its thread consumer, without the log lines that its command would write."""

from huey import SqliteHuey

from tests.benchmarks import workload
from tests.benchmarks.systems import THREADS, Base


class System(Base):
    def __init__(self, url):
        # WAL is its default, and `fsync` is its name for synchronous=FULL.
        self.huey = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True)
        self.enqueue = self.huey.task()(workload.perform)

    def connect(self):
        self.huey.pending_count()

    def enqueue_many(self, calls):
        self.enqueue.map(calls)

    def work(self):
        self.huey.create_consumer(workers=THREADS).run()
