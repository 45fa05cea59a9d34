"""What was declared on one `JobScheduler`, and which of its apps gets each part."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from flask import Flask

from flask_jobs.compat import call_site
from flask_jobs.compat.call_site import MODULE, CallSite, Line
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.model.run_limits import Limit
from flask_jobs.registry.definition import Definition, merge
from flask_jobs.registry.hooks import Hook, Tracer
from flask_jobs.registry.skipped_decorators import SkippedDecorators

# Keeps what was declared on a `JobScheduler`, and works out what of it each app gets.
#
# All apps share each job and hook, until an app factory declares it again. The app that it was
# first declared for then keeps its own, and the others get the new one. A factory's guard is never
# shared.

Lines = tuple[Line, ...]

# An app holds these itself, since they may keep it alive.
_REPLACED = "jobs.replaced"
_CALLS = "jobs.calls"
"""The calls that declared something for the app and then went on to `init_app`."""


@dataclass(eq=False, slots=True)
class Entry:
    """What one use of a decorator has declared."""

    value: Definition | Hook
    lines: Lines
    """The call stack at the time."""
    route: Lines
    """The end of `lines` that is the same each time that a factory declares it."""
    order: int
    apps_before: int
    """How many apps had been set up at the time."""
    app: int
    """The number of the app that it was declared for."""
    only_for: WeakSet[Flask] | None = None
    """The apps of a guard that is not shared."""

    @property
    def precedes_its_app(self) -> bool:
        return self.app > self.apps_before

    def belongs_to(self, app: Flask, number: int) -> bool:
        return self.app == number if self.only_for is None else app in self.only_for

    def confine_guard(self, apps: list[Flask]) -> None:
        """A guard that one app has for debugging must not open the pages of another."""
        if apps and isinstance(self.value, Hook) and self.value.kind == "admin_guard":
            self.only_for = WeakSet(apps)

    def replaces(self, other: "Entry") -> bool:
        new, old, for_another_app = self.value, other.value, self.app != other.app
        if for_another_app and self.route == other.route:
            return True
        if isinstance(new, Definition) and isinstance(old, Definition):
            return new.repeats(old, for_another_app=for_another_app)
        return False


class Entries:
    def __init__(self) -> None:
        self.shared: list[Entry] = []
        self.apps: WeakKeyDictionary[Flask, int] = WeakKeyDictionary()
        self.version = 0
        """Goes up whenever an app may get something else."""
        self.last_app = 0
        self._last_init: Lines = ()

    def of(self, app: Flask) -> list[Definition | Hook]:
        """What this app gets, in the order of declaration."""
        shared, own = self.shared, app.extensions[_REPLACED]
        found = {*own, *(entry for entry in shared if not any(map(entry.replaces, own)))}
        in_order = sorted(found, key=lambda entry: entry.order)
        return [e.value for e in in_order if e.only_for is None or app in e.only_for]

    def draft(self, value: Definition | Hook, site: CallSite) -> Entry:
        """An entry is for the latest app, unless a new call repeats what led up to that app."""
        lines, latest = site.lines, self.last_app
        route = _apart_from(self._last_init, lines)
        # An import is not repeated. A function may be, by other callers, as a test's fixture is.
        route = route if route[0].function == MODULE else route[-1:]
        new = Entry(value, lines, route, self.version, latest, latest)
        new.confine_guard(site.nearest_apps() if isinstance(value, Hook) else [])
        for old in self.shared:
            if old.precedes_its_app and lines[-len(old.route) :] == old.route:
                # A loop that has already set up its app may never make another.
                call = site.calls[-len(old.route)]
                is_same_call = any(call in app.extensions[_CALLS] for app in list(self.apps))
                new.route = old.route
                new.app = latest + 1 if old.app >= latest and not is_same_call else latest
        return new

    def add(self, new: Entry) -> None:
        replaced = list(filter(new.replaces, self.shared))
        for app, number in list(self.apps.items()) if replaced else ():
            if number != new.app:
                app.extensions[_REPLACED] += [e for e in replaced if e.belongs_to(app, number)]
        # A new list, since a worker's thread may be reading the old one.
        self.shared = [*(entry for entry in self.shared if entry not in replaced), new]
        self.version += 1

    def add_app(self, app: Flask, site: CallSite) -> None:
        """It gets what was declared before any app, and what its factory has just declared."""
        number = self.last_app + 1
        factories = {*site.functions_with(app), len(site.lines) - 1}
        app.extensions[_REPLACED], app.extensions[_CALLS] = [], set()
        for entry in [entry for entry in self.shared if entry.apps_before == self.last_app]:
            route = _apart_from(site.lines, entry.lines)
            depth = len(entry.lines) - len(route)
            is_above = _is_above(route[0], site.lines[depth])
            if is_above and depth in factories:
                entry.confine_guard([app] if route[0].function != MODULE else [])
            elif number > 1 and not entry.precedes_its_app:
                continue
            entry.app, entry.route = number, route
            if is_above:
                app.extensions[_CALLS].add(site.calls[depth])
        self.apps[app] = self.last_app = number
        self._last_init = site.lines
        self.version += 1


def _apart_from(other: Lines, lines: Lines) -> Lines:
    """The end of `lines`, from the first one that `other` does not share."""
    pairs = enumerate(zip(lines, other, strict=False))
    return lines[next((n for n, (ours, theirs) in pairs if ours != theirs), 0) :]


def _is_above(line: Line, other: Line) -> bool:
    return (line.file, line.function) == (other.file, other.function) and line.number < other.number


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
