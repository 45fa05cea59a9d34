"""DBOS, whose workflows are called directly from four threads, since its queues poll."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

from tests.benchmarks.systems import THREADS, Base


class System(Base):
    def __init__(self, url):
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})

        @DBOS.step()
        def step():
            pass

        @DBOS.workflow()
        def flow(steps):
            for _ in range(steps):
                step()

        self.flow = flow

    def install(self):
        DBOS.launch()
        self.flow(1)

    def work(self):
        threading.Event().wait()

    def time_workflows(self, count, steps):
        began = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self.flow, [steps] * count))
        return time.perf_counter() - began
