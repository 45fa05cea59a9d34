"""Everything that was declared on one `JobScheduler`, which all of its apps share."""

import weakref
from collections.abc import Callable, Collection
from typing import Any

from flask import Flask

from flask_jobs.model.errors import InvalidValue
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.wrappers import Wrapper


class Registry:
    def __init__(self) -> None:
        self.definitions: dict[str, Definition] = {}
        self.wrappers: list[Wrapper] = []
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
        self._declared_after: dict[str, int] = {}

    def add_app(self, app: Flask) -> None:
        self.apps.add(app)
        self.apps_made += 1

    def earlier(self, fresh: Definition) -> Definition | None:
        """The definition that decorating the same target once more adds to."""
        known = self.definitions.get(fresh.name)
        return known if known and known.target == fresh.target else None

    def register(self, definition: Definition, *, replacing: Definition | None) -> None:
        outdated = [replacing] if replacing else []
        for known in self.definitions.values():
            shared = {*known.names, *known.schedules()} & {
                *definition.names,
                *definition.schedules(),
            }
            if not shared or known is replacing:
                continue
            if not self._is_redeclared(known, definition):
                raise InvalidValue("name", _clash(min(shared), known, definition))
            outdated.append(known)
        # Replaced, not changed, since a worker's thread may be reading it.
        kept = {n: d for n, d in self.definitions.items() if not any(d is o for o in outdated)}
        self.definitions = kept | {definition.name: definition}
        self._declared_after[definition.name] = self.apps_made
        self.version += 1

    def _is_redeclared(self, known: Definition, fresh: Definition) -> bool:
        """Whether the same source is being run again, by an app factory or a second import."""
        return known.place == fresh.place and (
            self._declared_after[known.name] != self.apps_made
            or known.module_globals is not fresh.module_globals
        )


def _clash(name: str, first: Definition, second: Definition) -> str:
    places = f"one at {first.place} and one at {second.place}"
    if name.startswith("@"):
        return f"the queue {name[1:]!r} has two consumers, {places}."
    return f"two jobs are called {name!r}, {places}. Give one of them another name=."
