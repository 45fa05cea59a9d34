"""huey as its command runs it with no option: with one thread, and its log lines."""

import logging

from huey import SqliteHuey
from huey.consumer_options import ConsumerConfig

from tests.benchmarks import workload
from tests.benchmarks.systems import huey


class System(huey.System):
    def __init__(self, url):
        self.huey = SqliteHuey(filename=url.removeprefix("sqlite:///"))
        self.enqueue = self.huey.task()(workload.perform)

    def work(self):
        config = ConsumerConfig()
        config.setup_logger(logging.getLogger("huey"))
        self.huey.create_consumer(**config.values).run()
