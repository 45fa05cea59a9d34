"""What all trials share: the databases, and the product with its clock and threads replaced."""

import logging
import os
import random
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import sqlalchemy as sa
from flask import Flask

from flask_jobs import JobsError, clock, job_finished, shared_loop
from flask_jobs.client import commands
from flask_jobs.database import lock_files
from flask_jobs.database.location import choose_test_database
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.workflows import children
from flask_jobs.lifecycle import fan_out_batches, fan_outs, pruning
from flask_jobs.log import ErrorLog
from flask_jobs.model.runs import new_id
from flask_jobs.schedules import events
from flask_jobs.store import markers, outbox
from flask_jobs.worker import heartbeat
from tests.simulation import app, snapshot
from tests.simulation.checker import Broken
from tests.simulation.trial import Trial

_SMALL_BATCHES = [
    (fan_outs, "BATCH", 2),
    (fan_out_batches, "_SECONDS_AT_A_TIME", -1),
    (children, "_PAGE", 2),
    (commands, "_BATCH", 3),
    (events, "_HELD_BATCH", 2),
    (pruning, "BATCH", 3),
]
"""So that the paths for thousands of runs are taken with a few."""
_WITH_THREADS = ("flask_jobs.worker.", "flask_jobs.execution.claim")


class Failure(AssertionError):
    def __init__(self, seed, trial, error):
        runs = list(getattr(error, "runs", ()))
        runs += [other for run in runs for other in snapshot.relatives(trial.checker.seen[run])]
        self.promise = error.promise if isinstance(error, Broken) else repr(error)
        self.trace = trial.trace
        super().__init__(f"Seed {seed}: {self.promise}\n{trial.plan}\n{trial.trace.about(runs)}")


class World:
    """`with World(url) as world: world.play(seed)`. With no URL, the jobs are in SQLite."""

    def __init__(self, url=None):
        self.url = url

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="flask-jobs-"))
            self.url = self.url or f"sqlite:///{self.folder}/jobs.sqlite3"
            self._open_databases(stack)
            self.releases = {number: app.make_release(number) for number in (1, 2)}
            for jobs in self.releases.values():
                jobs.use_outbox(self.engine)
            for module, name, size in _SMALL_BATCHES:
                stack.enter_context(patch.object(module, name, size))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            stack.callback(random.setstate, random.getstate())
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *error):
        self._close()

    def play(self, seed):
        """Returns the trial, or raises `Failure`."""
        trial = Trial(self, seed)
        random.seed(seed)
        try:
            with self._simulated(trial):
                trial.play()
        except Exception as error:
            raise Failure(seed, trial, error) from error
        return trial

    def read(self, work, *args):
        """For the checker, which takes no time and meets no fault."""
        return self._transact(False, work, args, {})

    def _open_databases(self, stack):
        owner = Flask("simulation")
        owner.config["JOBS_TEST_DATABASE_URL"] = self.url
        self.database = choose_test_database(owner)
        stack.callback(self.database.close)
        self.database.prepare()
        self.database.write(snapshot.watch, self.database.kind)
        self._transact = self.database._transact
        self.database.listen = lambda wake, stop: None  # Polling must find every run.
        # The app's own database. It must not wait for a lock, whose holder could not go on.
        self.engine = sa.create_engine(f"sqlite:///{self.folder}/app.db?timeout=0", max_overflow=-1)
        stack.callback(self.engine.dispose)
        sa.event.listen(
            self.engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous = OFF")
        )
        outbox.TABLE.create(self.engine)
        markers.TABLE.create(self.engine)
        with self.engine.begin() as connection:
            connection.execute(sa.text("CREATE TABLE reservations (run text)"))

    @contextmanager
    def _simulated(self, trial):
        scheduler = trial.scheduler
        stand_ins = dict(zip(("threading", "queue"), scheduler.modules(), strict=True))

        def transact(writes, *arguments):
            def commit():
                return self._transact(writes, *arguments)

            return trial.transact(commit, writes) if scheduler.current() else commit()

        def execute(work):
            return transact(True, work, (), {})

        def report(error_log, error):
            if not isinstance(error, JobsError | str):  # A fault of the product's own.
                scheduler.fail(error)

        replaced = [
            (clock, "monotonic", lambda: scheduler.now),
            (clock, "now", trial.time),
            (clock, "sleep", scheduler.sleep),
            (self.database, "clock", trial.time),
            (self.database, "_transact", transact),
            (self.database, "_execute", execute),
            (os, "urandom", trial.random.randbytes),
            (new_id, "last", 0),
            (shared_loop, "_loops", {}),  # On this clock, a real thread would seem blocked.
            (Claim, "__hash__", lambda claim: int(claim.run.id, 16)),  # The order of their sets.
            (ErrorLog, "report", report),
            (heartbeat, "LockFile", trial.machine.lock_file),
            (lock_files, "ended_workers", trial.machine.ended_workers),
        ]
        for name, module in list(sys.modules.items()):
            if name.startswith(_WITH_THREADS):
                replaced += [(module, n, s) for n, s in stand_ins.items() if hasattr(module, n)]
        with ExitStack() as stack:
            for target, name, value in replaced:
                stack.enter_context(patch.object(target, name, value))
            receiver = lambda sender, run: trial.checker.signalled(run.id)  # noqa: E731
            stack.enter_context(job_finished.connected_to(receiver))
            yield
