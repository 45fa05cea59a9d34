"""Everything that was declared on one `JobScheduler`, which all of its apps share."""

import weakref
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from flask import Flask

from flask_jobs.model.errors import InvalidValue
from flask_jobs.registry.call_site import Binding, CallSite, Function, lines_of_the_app
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.hooks import EnqueueHook, Hooks, Wrapper
from flask_jobs.registry.tracer import Tracer


class Registry:
    def __init__(self) -> None:
        self.definitions: dict[str, Definition] = {}
        self.wrappers = Hooks[Wrapper]()
        self.enqueue_hooks = Hooks[EnqueueHook]()
        self.tracers: list[Tracer] = []
        self.bindings: dict[object, Binding] = {}
        self.reserved_queues: set[str] = set()
        """Queues that a worker takes only if it names them, because Celery executes them."""
        self.celery_wakers: list[Callable[[Flask, Collection[str]], None]] = []
        """Each is called with the reserved queues that have ready runs, and returns at once."""
        self.engines: list[Any] = []
        """The SQLAlchemy engines of `use_outbox`."""
        self.version = 0
        """Goes up with every declaration."""
        self.apps: weakref.WeakSet[Flask] = weakref.WeakSet()
        self.apps_made = 0
        self._factories: frozenset[Function] = frozenset()

    def add_app(self, app: Flask) -> None:
        self.apps.add(app)
        self.apps_made += 1
        self._factories |= {lines_of_the_app()[0][0]}

    def add_tracer(self, tracer: Tracer) -> None:
        """It replaces one of its kind, which an app factory's last call has added."""
        self.tracers = [*(t for t in self.tracers if type(t) is not type(tracer)), tracer]

    def call_site(self) -> CallSite:
        return CallSite(lines_of_the_app(), self.apps_made, self._factories)

    def note_binding(
        self, returned: Callable[..., Any], decorator: str, *, is_strict: bool = False
    ) -> Binding:
        """Have the catalog look for a decorator that was put above this one."""
        line = lines_of_the_app()[0]
        binding = Binding(returned, decorator, is_strict=is_strict)
        self.bindings = self.bindings | {line: binding}
        return binding

    def earlier(self, fresh: Definition) -> Definition | None:
        """The definition that decorating the same target once more adds to."""
        known = self.definitions.get(fresh.name)
        return known if known and known.target == fresh.target else None

    def register(self, definition: Definition, *, replacing: Definition | None) -> None:
        for name, count in Counter(definition.schedule_names()).most_common(1):
            if count > 1:
                raise InvalidValue("schedule_name", f"{definition.name} has two called {name!r}.")
        names = {*definition.names, *definition.schedule_names()}
        outdated = [replacing] if replacing else []
        for known in self.definitions.values():
            shared = names & {*known.names, *known.schedule_names()}
            if not shared or known is replacing:
                continue
            if not self._is_redeclared(known, definition):
                raise InvalidValue("name", _clash(min(shared), known, definition))
            outdated.append(known)
        # Replaced, not changed, since a worker's thread may be reading it.
        kept = {n: d for n, d in self.definitions.items() if not any(d is o for o in outdated)}
        self.definitions = kept | {definition.name: definition}
        self.version += 1

    def _is_redeclared(self, known: Definition, fresh: Definition) -> bool:
        """Whether the same source is being run again, by an app factory or a second import."""
        return known.place == fresh.place and (
            known.apps_made != fresh.apps_made or known.module_globals is not fresh.module_globals
        )


def _clash(name: str, first: Definition, second: Definition) -> str:
    places = f"one at {first.place} and one at {second.place}"
    if name.startswith("@"):
        return f"the queue {name[1:]!r} has two consumers, {places}."
    if name not in first.names or name not in second.names:
        return f"two jobs would have a schedule called {name!r}, {places}. Use schedule_name=."
    return f"two jobs are called {name!r}, {places}. Give one of them another name=."
