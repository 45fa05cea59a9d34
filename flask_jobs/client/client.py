"""One app's link to its jobs: settings, catalog and database. It is `app.extensions["jobs"]`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from blinker import Signal
from flask import Flask

from flask_jobs.client import notices
from flask_jobs.client.catalog import Catalog
from flask_jobs.client.registry import Registry
from flask_jobs.client.run import Run
from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.model.settings import Settings
from flask_jobs.store.database import Database
from flask_jobs.store.location import choose_database, choose_test_database


class Client:
    def __init__(self, app: Flask, registry: Registry) -> None:
        self.app = app
        self.registry = registry
        self.wakers: list[Callable[[], None]] = []
        """Called when this process has made something for a worker to do."""
        self.declared: Catalog | None = None
        """The catalog whose schedules this process has stored."""
        self.under_test = False
        """Whether a test drives the jobs by hand, so that no host may."""
        self.origin: Any = None
        """How a child process can load this same app."""
        self._catalog: Catalog | None = None

    # Config is read at first use, because apps and their tests go on changing it after `init_app`.
    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.app.config)

    @cached_property
    def database(self) -> Database:
        if self.app.testing:
            return choose_test_database(self.app)
        return choose_database(self.app, auto_migrate=self.settings.auto_migrate)

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None or self._catalog.version != self.registry.version:
            self._catalog = Catalog(self.registry, self.settings)
        return self._catalog

    def wake(self) -> None:
        for wake in self.wakers:
            wake()

    def nudge(self, ready_queues: set[str]) -> None:
        """Tell whoever executes the reserved ones among these queues that runs are ready."""
        if reserved := ready_queues & self.registry.reserved_queues:
            for nudge in self.registry.nudgers:
                nudge(self, reserved)

    def send(self, signal: Signal, run: RunRecord | None = None, **more: Any) -> None:
        """Send a signal from this app. A receiver that fails is logged, and harms nothing."""
        if signal.receivers:
            notices.send(self.app, signal, more | {"run": Run(self, run)} if run else more)

    def tell(self, changed: Sequence[RunRecord], *, new: bool = False) -> None:
        """Wake workers and send the signals for runs that this thread has just stored."""
        self.wake()
        if self.registry.reserved_queues:
            self.nudge({run.queue for run in changed if run.stage == Stage.READY})
        for run in changed:
            for signal in notices.signals_for(run, new=new):
                self.send(signal, run)
