"""Flask-Jobs with steps that each write a row to the app's database, exactly once."""

from sqlalchemy.orm import Session

from flask_jobs import current_run
from tests.benchmarks import ledger, workload
from tests.benchmarks.systems import ours


class System(ours.System):
    def __init__(self, url):
        super().__init__(url)
        self.engine = ledger.engine_beside(url)
        self.jobs.use_outbox(self.engine)

        @self.jobs.job(name="booking")
        def flow(steps, mark):
            workload.perform(0, mark)
            with Session(self.engine) as session:
                for number in range(steps):
                    current_run.using(session=session).step(f"step {number}", ledger.book, session)

        self.flow = flow

    def install(self):
        super().install()
        ledger.create(self.engine)
