"""The processes that share the database, each started again whenever it ends."""

import itertools
import signal
import threading
from contextlib import suppress

from tests.support.processes import FLASK, Process, free_port
from tests.support.servers import LAUNCHES

_NOT_NARROW = {"FLASK_JOBS_QUEUES": "default,mail"}
_APP = "tests.chaos.app"


class Member:
    """A supervised command. Each of its processes has a name, a ledger and a log of its own."""

    def __init__(self, role, command, folder, release, env, *, port=None, rest=0.0):
        self.role, self.port = role, port
        self.release = release
        """The environment that says which Flask-Jobs its next process runs."""
        self.process = self.name = None
        self.endings = {}
        """The exit code of each process that has ended."""
        self.in_use = threading.Lock()
        """Held through a fault, during which the process is not replaced."""
        self._command, self._folder, self._env, self._rest = command, folder, env, rest
        self._leave = threading.Event()
        self._thread = threading.Thread(target=self._supervise)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._leave.set()
        self._thread.join()

    @property
    def is_working(self):
        """Whether it is past its imports, so that a fault would hit the engine."""
        process, name = self.process, self.name
        return process and process.running and (self._folder / f"{name}.ledger").exists()

    @property
    def is_in_a_job(self):
        with suppress(FileNotFoundError):  # It has just been replaced.
            text = (self._folder / f"{self.name}.ledger").read_bytes()
            text = text[text.rfind(b'"started"') + 1 :]  # A reload leaves no end for its jobs.
            return text.count(b'"began"') > text.count(b'"ended"')
        return False

    def _supervise(self):
        for number in itertools.count():
            self.name = name = f"{self.role}-{number}"
            env = self.release | self._env | {"CHAOS_LEDGER": self._folder / f"{name}.ledger"}
            log = self._folder / f"{name}.log"
            with Process(self._command, log=log, env=env, cwd=self._folder) as process:
                self.process = process
                while process.running and not self._leave.wait(0.05):
                    pass
                with self.in_use:
                    self.process = None
                    if not process.running:
                        self.endings[name] = process.wait()
                    with suppress(ProcessLookupError):
                        process.signal_group(signal.SIGCONT)
            if self._leave.wait(self._rest):
                return


def members(folder, release):
    """Every way to drive the engine, side by side."""

    def web(role, launch, mode):
        command = LAUNCHES[launch].command(_APP, port=(port := free_port()))
        return Member(
            role, command, folder, release, _NOT_NARROW | {"FLASK_JOBS_MODE": mode}, port=port
        )

    return [
        web("gunicorn", "gunicorn-gthread", "timer"),
        web("waitress", "waitress", "timer"),
        web("request", "waitress", "request"),
        Member("worker", jobs_command("worker"), folder, release, {}),
        Member("tick", jobs_command("tick"), folder, release, _NOT_NARROW, rest=2),
    ]


def jobs_command(line):
    return [*FLASK, "--app", _APP, "jobs", *line.split()]
