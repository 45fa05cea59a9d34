"""Flask-Jobs as `flask jobs worker` runs it, with a line of log for each run."""

from flask.cli import ScriptInfo

from tests.benchmarks.systems import ours


class System(ours.System):
    def work(self):
        self.app.cli.main(["jobs", "worker"], obj=ScriptInfo(create_app=lambda: self.app))
