"""What a team does in an ordinary week, while the faults go on."""

import itertools
import os
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from flask_jobs import DatabaseError
from tests.chaos import databases, terms, workload
from tests.chaos.evidence import RELOADED, UPGRADED
from tests.chaos.excuses import LAG
from tests.chaos.faults import timed
from tests.chaos.members import jobs_command
from tests.support.processes import child_environment
from tests.support.waiting import wait_until

_STUCK_FOR = terms.MAX_WAIT + terms.LEASE + LAG + 3


class Operator:
    """Does one operation at a time, on its own thread, and notes what it sees in `evidence`."""

    def __init__(self, folder, site, jobs, crew, visitors, release, evidence):
        self._folder, self._site, self._jobs, self._crew = folder, site, jobs, crew
        self._visitors, self._release, self._evidence = visitors, release, evidence
        self._commands = itertools.cycle(["doctor", "runs --state failed", "list", "queues"])
        self._pool = ThreadPoolExecutor(1)
        self._under_way = []
        self.operations = {
            "folder zipped by a job": (3, lambda: self._order({"job": "archive", "calls": [[]]})),
            "folder copied by a view": (3, lambda: self._order({"job": "copy"})),
            "command": (3, lambda: self._command(next(self._commands))),
            "outside reader": (3, lambda: self._run(site.reader())),
            "queue paused": (2, self._pause_queue),
            "listener paused": (2, self._pause_listener),
            "threads stuck": (1, self._stick_threads),
            RELOADED: (3, self._reload),
        }
        """For each name, its share of all operations, and what does it."""
        if site.path:
            self.operations |= {"backup": (3, self._back_up), "restore": (1, self._restore)}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._pool.shutdown(cancel_futures=True)

    def plan(self, random):
        """Names without end: one of each kind first, so that a short run has them all."""
        shares = [share for share, _ in self.operations.values()]
        yield from self.operations
        while True:
            yield from random.choices(list(self.operations), shares)

    @property
    def is_free(self):
        return all(future.done() for future in self._under_way[-1:])

    def begin(self, name):
        self._under_way.append(self._pool.submit(self._do, name))

    def finish(self):
        for future in self._under_way:
            future.result()

    def upgrade(self):
        """Replace the processes of the last release one by one. Today's wait for the rest."""
        for member in self._crew:
            member.release = self._release
        for member in self._crew:
            with member.in_use:
                if process := member.process:
                    stop = partial(process.terminate, timeout=60)
                    self._evidence.operations.append(timed(UPGRADED, member.name, stop))
        _persist(self._jobs.runs.get, "any")

    def _do(self, name):
        operation = self.operations[name][1]
        self._evidence.operations.append(
            operation() if name == RELOADED else timed(name, None, operation)
        )

    def _order(self, order):
        self._visitors.ask([[order]])

    def _command(self, line):
        return self._run(jobs_command(line))

    def _run(self, command):
        """Whether it succeeded. During an outage it may fail, with a message."""
        env = child_environment(self._release)
        done = subprocess.run(command, cwd=self._folder, env=env, capture_output=True, timeout=120)
        if b"Traceback" in done.stderr:
            self._evidence.crashes.append(done.stderr.decode()[-1000:])
        return done.returncode == 0

    def _back_up(self):
        file = self._folder / "backup.sqlite3"
        stored = [run.id for run in self._jobs.runs.list(limit=500)]
        if self._command(f"backup {file.name}"):
            self._evidence.damage += databases.damage_to(file, stored)
            file.unlink()

    def _restore(self):
        """A backup from a few seconds ago, under the running processes."""
        folder = Path(tempfile.mkdtemp(prefix="restore-", dir=self._folder))
        if not self._command(f"backup {folder.name}/backup"):
            return
        with self._site.other_programs:
            self._command(f"restore {folder.name}/backup")
        for kept in self._site.path.parent.glob("*.before-*"):
            kept.rename(folder / ("replaced-wal" if kept.name.endswith("-wal") else "replaced"))

    def _pause_queue(self):
        _persist(self._jobs.queues.pause, "mail")
        start = time.monotonic()
        time.sleep(LAG + 1)
        self._evidence.pauses.append((start, time.monotonic()))
        _persist(self._jobs.queues.resume, "mail")

    def _pause_listener(self):
        _persist(self._jobs.schedules.pause, "listener")
        time.sleep(1)
        _persist(self._jobs.schedules.resume, "listener")

    def _stick_threads(self):
        """Two runs more than the stand-alone worker has threads."""
        self._order({"job": "stuck", "calls": [[time.monotonic() + _STUCK_FOR]] * 6})
        time.sleep(_STUCK_FOR)

    def _reload(self):
        [gunicorn] = (member for member in self._crew if member.role == "gunicorn")
        while True:
            wait_until(lambda: gunicorn.is_working, 120, "gunicorn")
            with gunicorn.in_use:
                if pid := workload.post(gunicorn.port, []):
                    return timed(RELOADED, gunicorn.name, partial(_replace, gunicorn.process, pid))


def _replace(server, worker):
    server.send_signal(signal.SIGHUP)
    with suppress(ProcessLookupError):
        wait_until(lambda: os.kill(worker, 0), 60, "the old worker to exit")


def _persist(change, name):
    """As an operator would, through an outage."""

    def has_worked():
        with suppress(DatabaseError):
            change(name)
            return True

    wait_until(has_worked, 120)


@contextmanager
def watching_health(members, answers):
    """Ask each web process in turn, as a monitor would."""
    leave = threading.Event()

    def watch():
        for member in itertools.cycle(members):
            if leave.wait(0.3):
                return
            asked = time.monotonic()
            status, _ = workload.ask(member.port, "GET", "/admin/jobs/health", timeout=1)
            if status in (200, 503):
                answers.append((asked, time.monotonic(), status == 200))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        leave.set()
        thread.join()
