"""What a whole benchmark run shares, and what each sample borrows from it and gives back."""

import itertools
import os
import tempfile
import threading
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.benchmarks import seeds
from tests.benchmarks.databases import SQLITE, PostgreSQLDatabase, SQLiteFile
from tests.benchmarks.remote import Remote
from tests.benchmarks.systems import OURS, RELEASED
from tests.support import released
from tests.support.processes import PROJECT_ROOT
from tests.support.services import PostgreSQL


class Lab(ExitStack):
    """A folder, a PostgreSQL server if one is needed, and seeded templates."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory("", "flask-jobs-bench-")))
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._server = None
        self._templates = {}

    def new_path(self, suffix):
        return self.folder / f"{next(self._numbers)}{suffix}"

    @cached_property
    def released_path(self):
        """The PYTHONPATH under which today's benchmarks import the released package."""
        return f"{released.extract('0.2.0', self.new_path(''))}{os.pathsep}{PROJECT_ROOT}"

    def new_database(self, kind, seed=None):
        with self._lock:
            template = seed and self._template(kind, seed)
            if kind == SQLITE:
                return SQLiteFile(self.new_path(".sqlite3"), template)
            self._server = self._server or self.enter_context(PostgreSQL(fsync=True))
            return PostgreSQLDatabase(self._server, f"bench_{next(self._numbers)}", template)

    def _template(self, kind, seed):
        if (kind, seed) not in self._templates:
            database = self.new_database(kind)
            with Sample(self) as sample:
                seeds.fill(sample, database, seed)
            self._templates[kind, seed] = database
        return self._templates[kind, seed]


class Sample(ExitStack):
    """Its databases and processes end with it."""

    def __init__(self, lab):
        super().__init__()
        self.lab = lab

    def scaled(self, count, at_least=2):
        return max(at_least, round(count * self.lab.scale))

    def database(self, kind, seed=None):
        database = self.lab.new_database(kind, seed)
        self.callback(database.drop)
        return database

    def start(self, system, database):
        url = database.url if database else ""
        env = {"PYTHONPATH": self.lab.released_path} if system == RELEASED else None
        return self.enter_context(Remote(system, url, log=self.lab.new_path(".log"), env=env))

    def start_ours(self, database):
        return self.start(OURS, database)

    def start_producer(self, system, database):
        """A process that has made the tables and is ready to enqueue."""
        producer = self.start(system, database)
        producer.ask("install")
        producer.ask("connect")
        return producer
