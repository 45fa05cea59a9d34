"""An app module in a test's folder, the processes that run it, and what they leave behind."""

import importlib.util
import json
import os
import signal
import sys
from textwrap import dedent
from types import SimpleNamespace

from blinker import Signal

import flask_jobs
from tests.support.processes import FLASK
from tests.support.waiting import wait_until

LEDGER = '''
"""What the jobs of a test write down, from any process."""

import json, os, time
from pathlib import Path

FOLDER = Path(__file__).parent


def note(event, **facts):
    line = json.dumps({"event": event, "pid": os.getpid(), "at": time.time(), **facts}, default=str)
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(line + "\\n")


def wait_for(gate, sleep=None):
    """Wait until the test opens a gate. Given `current_run.sleep`, the wait can be stopped."""
    while not (FOLDER / f"{gate}.open").exists():
        (sleep or time.sleep)(0.02)
'''

PRELUDE = """\
import asyncio, os, signal, sys, threading, time
from flask import Flask, current_app, g, request
from flask_jobs import *
from ledger import note, wait_for

def configured(app):
    app.config.update({config!r})
    app.config.from_prefixed_env()
    return app
"""

APP = """
app = configured(Flask(__name__))
jobs = JobScheduler(app)
app.get("/", endpoint="pid")(lambda: str(os.getpid()))
"""


def _disconnect_receivers(module):
    """Signals are global, so the module's receivers would hear the apps of later tests."""
    for sent in (value for value in vars(flask_jobs).values() if isinstance(value, Signal)):
        for receiver in list(sent.receivers.values()):
            if getattr(receiver, "__globals__", None) is vars(module):
                sent.disconnect(receiver)


class Project:
    """`write` an app, start it with `worker`, `serve` or `flask`, and `wait` for its notes.

    The source can use `app`, `jobs`, the names of `flask_jobs`, `note` and `wait_for`.
    A process takes settings of its own from `env={"FLASK_JOBS_MODE": "off"}`.
    """

    def __init__(self, folder, url, spawn, serve):
        self.folder, self.url, self.serve, self._spawn = folder, url, serve, spawn
        self._loaded = []
        self._module = None
        (folder / "ledger.py").write_text(LEDGER)
        (folder / "ledger.jsonl").touch()

    def write(self, source="", *, module="app", with_app=True, **config):
        """Write the module. Without `with_app`, the source makes its own app with `configured`."""
        config = {
            "SECRET_KEY": "only for tests",
            "JOBS_DATABASE_URL": self.url,
            "JOBS_MAX_POLL_INTERVAL": 0.1,
            **config,
        }
        text = PRELUDE.format(config=config) + (APP if with_app else "") + dedent(source)
        # In one step, for a reloader; and never behind bytecode from the same second.
        (draft := self.folder / "draft").write_text(text)
        for cached in self.folder.glob(f"__pycache__/{module}.*"):
            cached.unlink(missing_ok=True)
        draft.replace(self.folder / f"{module}.py")
        self._module = None

    @property
    def app(self):
        """The module `app`, imported here: `project.app.some_job.enqueue()`."""
        if self._module is None:
            sys.modules["ledger"] = self._import("ledger")
            try:
                self._module = self._import("app")
            finally:
                del sys.modules["ledger"]
            self._loaded.append(self._module)
        return self._module

    @property
    def jobs(self):
        """Its `JobScheduler`: `project.jobs.runs.list()`."""
        return self.app.jobs

    def flask(self, *arguments, module="app", **options):
        command = FLASK if arguments[0] == "jobs" else (sys.executable, "-m", "flask")
        return self._spawn([*command, "--app", module, *arguments], **options)

    def python(self, *arguments, **options):
        return self._spawn([sys.executable, *arguments], **options)

    def worker(self, *, module="app", **options):
        """Start a stand-alone worker."""
        return self.python("-c", f"from {module} import *; jobs.run_and_block(app)", **options)

    def freeze(self, worker):
        """Stop a worker between its writes. Inside one, on SQLite, it would stop everyone."""

        def stop(db):
            worker.send_signal(signal.SIGSTOP)
            os.waitpid(worker.pid, os.WUNTRACED)

        self.app.app.extensions["jobs"].database.write(stop)

    def notes(self, event, **matching):
        """What `note(event, ...)` wrote, oldest first, each with `.pid`, `.at` and its facts."""
        lines = (self.folder / "ledger.jsonl").read_text().split("\n")[:-1]
        wanted = (matching | {"event": event}).items()
        return [SimpleNamespace(**n) for n in map(json.loads, lines) if wanted <= n.items()]

    def wait(self, event, count=1, timeout=30, **matching):
        """Return the notes of `event` once there are at least `count`."""
        what = f"{count} of {event!r} {matching or ''}"
        wait_until(lambda: len(self.notes(event, **matching)) >= count, timeout, what)
        return self.notes(event, **matching)

    def open(self, gate):
        """Let every `wait_for(gate)` return."""
        (self.folder / f"{gate}.open").touch()

    def close(self):
        for module in self._loaded:
            _disconnect_receivers(module)
            client = getattr(module, "app", None) and module.app.extensions["jobs"]
            if client and (database := vars(client).get("database")):
                database.close()

    def _import(self, name):
        spec = importlib.util.spec_from_file_location(name, self.folder / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
