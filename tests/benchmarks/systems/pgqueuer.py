"""PgQueuer with its defaults: asyncpg, uvloop as under `pgq run`, and batches of 10."""

import json

import asyncpg
import uvloop
from pgqueuer import PgQueuer
from pgqueuer.db import AsyncpgDriver
from pgqueuer.queries import Queries

from tests.benchmarks import workload
from tests.benchmarks.systems import Base


class System(Base):
    def __init__(self, url):
        self.url = url

    def install(self):
        self._with_driver(lambda driver: Queries(driver).install())

    def enqueue_many(self, calls):
        payloads = [json.dumps(call).encode() for call in calls]
        names, priorities = ["perform"] * len(calls), [0] * len(calls)
        self._with_driver(lambda driver: Queries(driver).enqueue(names, payloads, priorities))

    def work(self):
        self._with_driver(_work)

    def _with_driver(self, use):
        async def main():
            connection = await asyncpg.connect(self.url)
            await use(AsyncpgDriver(connection))
            await connection.close()

        uvloop.run(main())


async def _work(driver):
    queuer = PgQueuer(driver)

    @queuer.entrypoint("perform")
    async def perform(job):
        workload.perform(*json.loads(job.payload))  # It is only given jobs that do not sleep.

    await queuer.run()
