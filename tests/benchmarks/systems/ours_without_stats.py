"""Flask-Jobs with no figures kept for the Jobs and Queues pages, to show what they cost."""

from flask_jobs.store import stats
from tests.benchmarks.systems import ours


class System(ours.System):
    def __init__(self, url):
        stats.add = lambda db, ended: None
        super().__init__(url)
