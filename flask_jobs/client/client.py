"""What one app keeps for its jobs, as `app.extensions["jobs"]`: settings, catalog and database."""

import os
from collections.abc import Callable, Collection
from functools import cached_property, partial

from flask import Flask, current_app, has_app_context

from flask_jobs import log, signals
from flask_jobs.client.ownership import DefaultDatabaseGuard, note_maker
from flask_jobs.client.signals import send_signal
from flask_jobs.database.database import Database
from flask_jobs.database.location import choose_database, choose_test_database, is_chosen_by_default
from flask_jobs.model.settings import Mode, Settings
from flask_jobs.model.values import validators
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Eligibility
from flask_jobs.registry.registry import Registry
from flask_jobs.store import key_values


class Client:
    def __init__(self, app: Flask, registry: Registry, handle_class: Callable[..., object]) -> None:
        self.app = app
        self.registry = registry
        self.handle = partial(handle_class, self)
        """Makes the `Run` of a record, for modules that cannot import `Run`: it imports them."""
        self.wakers: list[Callable[[], None]] = []
        """The `wake` of each worker that is running in this process."""
        self.on_pause: list[Callable[[], None]] = []
        """Each has one of those hand back the runs that it has claimed ahead."""
        self.on_waiting: Callable[[], None] = lambda: None
        """Called again and again while app code waits for a run."""
        self.before_ending: Callable[[], None] = lambda: None
        """Called before app code cancels a run, to store the listeners for that."""
        self.synced: Catalog | None = None
        """The catalog whose schedules this process has stored."""
        self.under_test = False
        """Whether a test drives the jobs by hand, so that no host may."""
        self._catalog: Catalog | None = None
        self._started_in: dict[int, object] = {}
        note_maker(app)
        log.apps.add(app)

    # Config is read at first use, because apps and their tests go on changing it after `init_app`.
    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.app.config)

    @cached_property
    def database(self) -> Database:
        if self.app.testing:
            return choose_test_database(self.app)
        database = choose_database(self.app, self.settings)
        database.on_prepared = lambda: setattr(self, "synced", None)
        if is_chosen_by_default(self.app):
            database.guard = DefaultDatabaseGuard(self.app, self.registry)
        return database

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None or self._catalog.version != self.registry.version:
            self._catalog = Catalog(self.registry, self.app, self.settings)
        return self._catalog

    def eligibility(
        self, queues: Collection[str] | None, reserved_queues: Collection[str]
    ) -> Eligibility:
        """What a worker of this process may take, if it works these queues."""
        catalog, host, threads = self.catalog, self.settings.host_name, self.settings.queue_threads
        declared = catalog.declared_arguments
        return Eligibility(catalog.jobs, queues, reserved_queues, host, threads, declared)

    def wake(self) -> None:
        """Wake this process's workers."""
        for wake in self.wakers:
            wake()

    def wake_celery(self, ready_queues: set[str]) -> None:
        """Wake Celery's workers for those of these queues that they execute."""
        if reserved := ready_queues & self.registry.reserved_queues:
            for wake in self.registry.celery_wakers:
                wake(self.app, reserved)

    def send_started_once(self) -> None:
        """Send `scheduler_started` once in this process, however often its workers come and go."""
        # `setdefault` is atomic, and unlike a lock it is safe across a fork or a gevent patch.
        mine = object()
        if self._started_in.setdefault(os.getpid(), mine) is mine:
            send_signal(self.app, signals.scheduler_started)

    def switched_mode(self) -> Mode | None:
        """The mode that an operator chose, if any. It does not affect a process that is `off`."""
        return Mode.stored(self.database.read(key_values.get, key_values.MODE))

    def switch_mode(self, mode: str | None) -> None:
        """Overrule `JOBS_MODE` in all processes or, given None, go back to it."""
        if mode is not None:
            choice = validators.choice([Mode.TIMER, Mode.REQUEST])
            mode = validators.parse_value("mode", mode, choice)
        self.database.write(key_values.switch_mode, mode)
        self.wake()


def client_of(registry: Registry, app: object) -> Client | None:
    """The client of an app, if that app is set up with this registry."""
    client: Client | None = getattr(app, "extensions", {}).get("jobs")
    return client if client is not None and client.registry is registry else None


def current_client(registry: Registry) -> Client:
    """The client of the current app or, outside any app context, of the only or tested app."""
    if has_app_context():
        if client := client_of(registry, current_app._get_current_object()):  # type: ignore[attr-defined]
            return client
        raise RuntimeError(
            "The current app is not set up with this JobScheduler. Call jobs.init_app(app)."
        )
    clients: list[Client] = [app.extensions["jobs"] for app in registry.apps]
    clients = [client for client in clients if client.under_test] or clients
    if len(clients) == 1:
        return clients[0]
    raise RuntimeError(
        "Flask-Jobs cannot tell which app is meant. Call jobs.init_app(app), and work inside "
        "`with app.app_context():`."
    )
