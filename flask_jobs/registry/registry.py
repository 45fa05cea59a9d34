"""Everything that was declared on one `JobScheduler`, for all of its apps."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from flask import Flask

from flask_jobs.compat import call_site
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.model.run_limits import Limit
from flask_jobs.registry.definition import Definition, merge
from flask_jobs.registry.entries import Entries
from flask_jobs.registry.hooks import Hook
from flask_jobs.registry.skipped_decorators import SkippedDecorators
from flask_jobs.registry.tracer import Tracer


class Registry:
    def __init__(self) -> None:
        self.entries = Entries()
        self.skipped_decorators = SkippedDecorators()
        self.tracers: list[Tracer] = []
        self.reserved_queues: set[str] = set()
        """Queues that a worker takes only if it names them, because Celery executes them."""
        self.celery_wakers: list[Callable[[Flask, Collection[str]], None]] = []
        """Each is called with the reserved queues that have ready runs, and returns at once."""
        self.engines: list[Any] = []
        """The SQLAlchemy engines of `use_outbox`."""
        self._limits: dict[str, tuple[Limit, int]] = {}
        """By name, each with the number of apps that had been set up when it was declared."""

    @property
    def version(self) -> int:
        return self.entries.version

    @property
    def apps(self) -> list[Flask]:
        return list(self.entries.apps)

    @property
    def definitions(self) -> dict[str, Definition]:
        """The jobs as they were last declared. An app's `Catalog` has its own."""
        return merge(entry.value for entry in self.entries.shared)

    def add_app(self, app: Flask) -> None:
        self.entries.add_app(app, call_site.here())

    def add_tracer(self, tracer: Tracer) -> None:
        """It replaces one of its kind, which an app factory's last call has added."""
        self.tracers = [*(t for t in self.tracers if type(t) is not type(tracer)), tracer]

    def add_limit(self, limit: Limit) -> None:
        """A factory may choose other numbers for each app."""
        earlier, apps_before = self._limits.get(limit.name, (limit, 0))
        if earlier != limit and apps_before == self.entries.last_app:
            raise InvalidValue("name", f"two limits are called {limit.name!r}.")
        self._limits[limit.name] = limit, self.entries.last_app

    def limits_meant_by(self, given: object) -> list[object]:
        """A decorator's `limits`, with each name replaced by its limit."""
        many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [self._limit(each.strip()) if isinstance(each, str) else each for each in many]

    def _limit(self, name: str) -> Limit:
        if name not in self._limits:
            hint = did_you_mean(name, self._limits) or " Declare it first, with jobs.limit."
            raise InvalidValue("limits", f"there is no limit called {name!r}.{hint}")
        return self._limits[name][0]

    def add_hook(self, hook: Hook) -> None:
        self.entries.add(self.entries.draft(hook, call_site.here()))

    def add_job(self, part: Definition) -> None:
        """Add what one decorator says of a job, unless that conflicts with what others say."""
        new = self.entries.draft(part, call_site.here())
        kept = [entry for entry in self.entries.shared if not new.replaces(entry)]
        # A factory may choose other options for each app.
        _refuse_overruling(part, merge(e.value for e in kept if e.apps_before == new.apps_before))
        others = merge(entry.value for entry in kept)
        job = part.take_base(others)
        if job.given.get("ordered") and job.given.get("concurrency", 1) > 1:
            raise InvalidValue("concurrency", "ordered=True means one run at a time for each key.")
        _refuse_clashes(job, others.values())
        self.entries.add(new)


def _refuse_overruling(part: Definition, jobs: dict[str, Definition]) -> None:
    if base := part.base_in(jobs):
        for option, value in part.given.items():
            if base.given.get(option, value) != value:
                raise InvalidValue(
                    option,
                    f"it holds for all runs of {base.name}, and another decorator has given it "
                    "another value. Give it once, or make a second job with name=.",
                )


def _refuse_clashes(job: Definition, others: Iterable[Definition]) -> None:
    for name, count in Counter(job.schedule_names()).most_common(1):
        if count > 1:
            raise InvalidValue("schedule_name", f"{job.name} has two called {name!r}.")
    names = {*job.names, *job.schedule_names()}
    for other in others:
        if shared := names & {*other.names, *other.schedule_names()}:
            raise InvalidValue("name", _clash(min(shared), other, job))


def _clash(name: str, first: Definition, second: Definition) -> str:
    places = f"one at {first.place} and one at {second.place}"
    if name.startswith("@"):
        return f"the queue {name[1:]!r} has two consumers, {places}."
    if name not in first.names or name not in second.names:
        return f"two jobs would have a schedule called {name!r}, {places}. Use schedule_name=."
    return f"two jobs are called {name!r}, {places}. Give one of them another name=."
