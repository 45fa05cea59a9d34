"""The app that a real server loads. Its worker starts by itself, as in any deployment."""

import os

from tests.benchmarks.systems.ours import System

app = System(os.environ["BENCH_DATABASE_URL"]).app
