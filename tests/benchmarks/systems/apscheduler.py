"""APScheduler's background scheduler, with its default job store in memory."""

import threading
import time
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from tests.benchmarks import workload
from tests.benchmarks.systems import THREADS, Base


def tick(start):
    # A job is not told its slot, which is taken to be the latest one.
    workload.note_slot((time.time() - start) % 1)


class System(Base):
    def __init__(self, url):
        executors = {"default": ThreadPoolExecutor(THREADS)}
        self.scheduler = BackgroundScheduler(executors=executors, timezone=UTC)

    def add_schedules(self, starts):
        for start in starts:
            moment = datetime.fromtimestamp(start, UTC)
            self.scheduler.add_job(tick, "interval", seconds=1, start_date=moment, args=[start])

    def work(self):
        self.scheduler.start()
        threading.Event().wait()
