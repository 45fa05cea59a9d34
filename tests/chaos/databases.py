"""The two databases of a chaos run, what can be done to each, and a watch on its outages."""

import json
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

from tests.chaos import terms
from tests.chaos.evidence import Stored
from tests.chaos.relay import Relay
from tests.support.programs import find_program
from tests.support.services import PostgreSQL


class SQLiteSite:
    def __init__(self, folder):
        self.path = folder / "instance" / "jobs.sqlite3"
        self.url = self.direct_url = f"sqlite:///{self.path}"
        self.faults = {
            "write lock held": (8, lambda: self._hold_lock(0.7)),
            "write lock held past a lease": (2, lambda: self._hold_lock(terms.LEASE + 1)),
        }
        """For each name, its share of all faults in percent, and what causes it."""
        self.other_programs = threading.Lock()
        """Held while this process has the file open by itself, which it must not in a restore."""

    def takes_writes(self, patience=0):
        try:
            self._hold_lock(0, patience)
        except sqlite3.OperationalError:
            return False
        return True

    def reader(self):
        """The command of another program that reads the runs."""
        code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 30).execute(sys.argv[2])"
        return [sys.executable, "-c", code, self.path, "SELECT count(*) FROM flask_jobs_runs"]

    def _hold_lock(self, seconds, patience=30):
        connect = partial(sqlite3.connect, self.path, timeout=patience, isolation_level=None)
        with self.other_programs, closing(connect()) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(seconds)


class PostgreSQLSite:
    path = None

    def __init__(self, server, relay):
        self._server = server
        self.url, self.direct_url = relay.url, server.url()
        self.faults = {
            "connections cut": (8, relay.cut_all),
            "commit's answer lost": (12, lambda: _wait(relay.lose_answer())),
            "database restarted": (3, lambda: self._restart(immediate=False)),
            "database crashed": (3, lambda: self._restart(immediate=True)),
            "database down past a lease": (1, lambda: self._restart(True, terms.LEASE + 1)),
        }
        self._is_up = True

    def takes_writes(self, patience=0):
        return self._is_up

    def reader(self):
        return [find_program("pg_dump"), "--schema=flask_jobs", "--file=dump.sql", self.direct_url]

    def _restart(self, immediate, seconds=0):
        self._is_up = False
        self._server.stop(immediate=immediate)
        time.sleep(seconds)
        self._server.start()
        self._is_up = True


def _wait(event):
    assert event.wait(60), "No worker committed anything for a minute"


@contextmanager
def site(kind, folder):
    (folder / "instance").mkdir()
    (folder / "instance" / "upload.txt").write_text("Something to copy beside the jobs.")
    if kind == "sqlite":
        yield SQLiteSite(folder)
    else:
        # The server's own sync is off: its processes are killed, and the machine is not.
        with PostgreSQL() as server, Relay(server.url()) as relay:
            yield PostgreSQLSite(server, relay)


@contextmanager
def outages_of(site):
    """Yields a growing list of the (start, end) of each spell in which nothing could be written.

    They are measured, because a process that is frozen may or may not hold SQLite's write lock.
    """
    outages, leave = [], threading.Event()

    def watch():
        last = time.monotonic()
        while not leave.wait(0.02):
            if site.takes_writes():
                if (now := time.monotonic()) - last > 0.5:
                    outages.append((last, now))
                last = now

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield outages
    finally:
        leave.set()
        thread.join()


def damage_to(path, runs=()):
    """What is wrong with a SQLite file that ought to have these runs."""
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            [verdict] = connection.execute("PRAGMA integrity_check(1)").fetchone()
            stored = {run for [run] in connection.execute("SELECT id FROM flask_jobs_runs")}
    except sqlite3.DatabaseError as error:
        return [f"{path.name}: {error}"]
    lacks = [f"{path.name} lacks {len(missing)} runs"] if (missing := set(runs) - stored) else []
    return lacks + [f"{path.name}: {verdict}"] * (verdict != "ok")


def note_restore(evidence, backup, replaced):
    """Work out what a restore has undone. No process may have either file open any more."""
    with closing(sqlite3.connect(backup)) as connection:
        ends = dict(connection.execute("SELECT id, finished_at FROM flask_jobs_runs"))
    evidence.backed_up |= ends.keys()
    evidence.damage += damage_to(replaced, ends)
    with closing(sqlite3.connect(replaced)) as connection:
        statement = "SELECT id, job, stage, arguments FROM flask_jobs_runs"
        for run, job, stage, arguments in connection.execute(statement):
            if not ends.get(run):
                args, kwargs = json.loads(arguments)
                evidence.rolled_back[run] = Stored(job, stage, args=(*args, *kwargs.values()))
