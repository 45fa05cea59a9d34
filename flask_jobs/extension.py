"""`JobScheduler`, which wires the rest together."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from flask import Flask, request_finished

from flask_jobs.cli import jobs_command
from flask_jobs.client import operations
from flask_jobs.client.client import Client, client_of, current_client
from flask_jobs.client.enqueuing import send_message
from flask_jobs.client.queues import Queues
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RunKeywords
from flask_jobs.client.runs import Runs
from flask_jobs.compat import alembic
from flask_jobs.database.location import choose_database, remember_engine
from flask_jobs.decorators import Decorators
from flask_jobs.execution import uncommitted
from flask_jobs.execution.isolation import origin
from flask_jobs.hosts import servers, standalone
from flask_jobs.hosts.embedded import EmbeddedHost, JobsMiddleware
from flask_jobs.model import limits
from flask_jobs.model.settings import Mode, Settings
from flask_jobs.model.values import validators
from flask_jobs.monitoring.health import read_health
from flask_jobs.monitoring.problems import Health
from flask_jobs.registry.hooks import Hook, as_enqueue_hook, as_wrapper
from flask_jobs.schedules import events
from flask_jobs.schedules.api import Schedules
from flask_jobs.secrets.loading import refuse_ciphertext

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from flask_jobs.admin import AdminBlueprint

F = TypeVar("F", bound=Callable[..., Any])


class JobScheduler(Decorators):
    """Scheduled and background jobs for a Flask app.

    It holds only declarations. All else is kept per app, so one object can serve several.
    """

    def __init__(self, app: Flask | None = None) -> None:
        super().__init__()
        alembic.hide_tables_if_loaded()  # Its `env.py` may import the models and make no app.
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Set up an app. This checks its settings, opens no connection and starts no worker."""
        if "jobs" in app.extensions:
            raise RuntimeError("This app already has a JobScheduler. Import and use that one.")
        refuse_ciphertext(app.config)
        settings = Settings.read(app.config)
        if not app.testing:
            choose_database(app, settings)  # Refuses a bad choice now.
        client = app.extensions["jobs"] = Client(app, self._registry, Run)
        client.before_ending = partial(events.store_end_listeners, client)
        origin.remember(app)
        for engine in self._registry.engines:
            remember_engine(app, engine)
        alembic.hide_tables_once_loaded(app)
        uncommitted.watch(app)  # Now: SQLAlchemy's listeners must not change during a request.
        self._registry.add_app(app)
        app.cli.add_command(jobs_command)
        if settings.mode is not Mode.OFF:
            host = app.extensions["jobs.host"] = EmbeddedHost(client)
            app.wsgi_app = middleware = JobsMiddleware(app.wsgi_app, host)  # type: ignore[method-assign]
            request_finished.connect(middleware.notice_bypass, app)
            client.on_waiting = middleware.notice_waiting
            servers.watch(app, host.start, host.stop)

    @cached_property
    def blueprint(self) -> "AdminBlueprint":
        """The admin pages, at /admin/jobs unless `register_blueprint` is given a `url_prefix`."""
        from flask_jobs.admin import AdminBlueprint  # An app without them does not load them.

        return AdminBlueprint()

    def admin_guard(self, guard: F) -> F:
        """Register a function that is asked, in each request, who may use the admin pages.

        `True` lets in, and "read" lets in to look only. A response is returned as it is, and
        anything else is a 403. With several guards, each of them must let in.
        """
        from flask_jobs.admin.auth import refuse_everyone

        is_wrapped = self._registry.skipped_decorators.is_guard_wrapped(guard)
        self._registry.add_hook(Hook("admin_guard", refuse_everyone if is_wrapped else guard))
        return guard

    @property
    def runs(self) -> Runs:
        """The current app's runs."""
        return Runs(current_client(self._registry))

    @property
    def queues(self) -> Queues:
        """The current app's queues."""
        return Queues(current_client(self._registry))

    @property
    def schedules(self) -> Schedules:
        """The current app's schedules."""
        return Schedules(current_client(self._registry))

    @property
    def mode(self) -> str:
        """This process's mode: "timer", "request" or "off"."""
        client = current_client(self._registry)
        configured = client.settings.mode
        return configured if configured is Mode.OFF else client.switched_mode() or configured

    def health(self) -> Health:
        """What `/health` answers. A database that is down is a problem, and raises nothing."""
        return read_health(current_client(self._registry))

    def switch_mode(self, mode: str | None) -> None:
        """Put all web processes into "timer" or "request" mode or, given None, back to config."""
        current_client(self._registry).switch_mode(mode)

    def emit(self, event: str, /, **data: Any) -> list[Run]:
        """Raise an event, and return the runs that it made.

        A SQLAlchemy session given as `session=` is not data: it ties the runs to its commit.
        """
        session = data.pop("session") if events.is_session(data.get("session")) else None
        return events.emit(current_client(self._registry), event, data, session=session)

    def send(self, queue: str, message: Any, /, **options: Unpack[RunKeywords]) -> Run:
        """Put a message on a queue for its consumer. The options are those of `using()`."""
        return send_message(current_client(self._registry), queue, message, options)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite jobs database to a file, whole and as it is at one moment."""
        operations.back_up(current_client(self._registry), Path(path))

    def around_run(self, wrapper: F) -> F:
        """Register a context manager to wrap every attempt, inside its app context.

        It may be a generator function that yields once, may be async, and may take the `Run`.
        """
        self._registry.add_hook(Hook("around_run", as_wrapper(wrapper)))
        self._registry.skipped_decorators.watch(wrapper, "@jobs.around_run")
        return wrapper

    def before_enqueue(self, hook: F) -> F:
        """Register `hook(job, meta)`, which may add to the `meta` of each run the app makes."""
        self._registry.add_hook(Hook("before_enqueue", as_enqueue_hook(hook)))
        self._registry.skipped_decorators.watch(hook, "@jobs.before_enqueue")
        return hook

    def use_outbox(self, engine: "Engine") -> None:
        """Have workers look after the runs that sessions of this SQLAlchemy engine enqueue.

        The engines of Flask-SQLAlchemy need no such call.
        """
        from flask_jobs.client.outbox.app_transaction import check_engine  # Loads SQLAlchemy.

        check_engine("engine", engine)
        self._registry.engines.append(engine)
        for app in self._registry.apps:
            remember_engine(app, engine)

    def use_celery(self, celery_app: Any, *, queues: Sequence[str]) -> None:
        """Have the runs of these queues executed by the workers of a Celery app."""
        from flask_jobs.hosts import celery  # It is an extra.

        celery.attach(
            self._registry, celery_app, validators.parse_value("queues", queues, validators.names)
        )

    def use_opentelemetry(self, tracer_provider: Any = None) -> None:
        """Trace enqueuing, attempts and steps, by default with the global provider."""
        from flask_jobs.tracers.opentelemetry import OpenTelemetryTracer  # It is an extra.

        self._registry.add_tracer(OpenTelemetryTracer(tracer_provider))

    def use_sentry(self) -> None:
        """Trace enqueuing, attempts and steps in Sentry, and report each run that fails."""
        from flask_jobs.tracers.sentry import SentryTracer  # It is an extra.

        self._registry.add_tracer(SentryTracer())

    def start(self, app: Flask | None = None) -> None:
        """Start jobs in this process now, under a server that is not recognised.

        Call it in each process that serves, once the app has loaded. The mode `off` overrules it.
        """
        client = client_of(self._registry, app) or current_client(self._registry)
        if host := client.app.extensions.get("jobs.host"):
            host.start_unrecognised()

    def run_and_block(
        self,
        app: Flask | None = None,
        *,
        queues: Sequence[str] | None = None,
        threads: int | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Be a stand-alone worker, in any `JOBS_MODE`, until SIGTERM, Ctrl-C or `stop`."""
        given = validators.parse_fields(
            {"queues": queues, "threads": threads},
            {"queues": validators.names, "threads": validators.whole_number(1, limits.THREADS)},
        )
        client = client_of(self._registry, app) or current_client(self._registry)
        standalone.run_and_block(client, stop=stop, **given)
