"""The two databases of a chaos run, what can be done to each, and a watch on its outages."""

import sqlite3
import threading
import time
from contextlib import closing, contextmanager

from tests.chaos import terms
from tests.chaos.relay import Relay
from tests.support.services import PostgreSQL


class SQLiteSite:
    def __init__(self, folder):
        self._path = folder / "jobs.sqlite3"
        self.url = self.direct_url = f"sqlite:///{self._path}"
        self.faults = {
            "write lock held": (8, lambda: self._hold_lock(0.7)),
            "write lock held past a lease": (2, lambda: self._hold_lock(terms.LEASE + 1)),
        }
        """For each name, its share of all faults in percent, and what causes it."""

    def takes_writes(self, patience=0):
        try:
            self._hold_lock(0, patience)
        except sqlite3.OperationalError:
            return False
        return True

    def _hold_lock(self, seconds, patience=30):
        with closing(
            sqlite3.connect(self._path, timeout=patience, isolation_level=None)
        ) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(seconds)


class PostgreSQLSite:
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
