"""Keeps what was declared on a `JobScheduler`, and works out what of it each app gets.

All apps share each job and hook, until an app factory declares it again. The app that it was first
declared for then keeps its own, and the others get the new one.
"""

import weakref
from dataclasses import dataclass

from flask import Flask

from flask_jobs.compat.call_site import MODULE, Line
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.hooks import Hook

Lines = tuple[Line, ...]

_REPLACED = "jobs.replaced"
"""An app holds its replaced entries itself, since their closures may keep it alive."""


@dataclass(eq=False, slots=True)
class Entry:
    """What one use of a decorator has declared."""

    value: Definition | Hook
    lines: Lines
    """The call stack at the time."""
    route: Lines
    """The end of `lines` that is the same each time that a factory declares it."""
    app: int
    """The number of the app that it was declared for."""
    order: int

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
        self.apps: weakref.WeakKeyDictionary[Flask, int] = weakref.WeakKeyDictionary()
        self.count = 0
        """How many were ever added."""
        self._last_app = 0
        self._last_init: Lines = ()
        self._routes_before_init: set[Lines] = set()

    def of(self, app: Flask) -> list[Definition | Hook]:
        """What this app gets, in the order of declaration."""
        shared, own = self.shared, app.extensions[_REPLACED]
        found = {*own, *(entry for entry in shared if not any(map(entry.replaces, own)))}
        return [entry.value for entry in sorted(found, key=lambda entry: entry.order)]

    def draft(self, value: Definition | Hook, lines: Lines) -> Entry:
        """An entry is for the latest app, unless its route is known to come before `init_app`."""
        for start in range(len(lines)):
            if lines[start:] in self._routes_before_init:
                return Entry(value, lines, lines[start:], self._last_app + 1, self.count)
        route = _apart_from(self._last_init, lines)
        # An import is not repeated. A function may be, by other callers, as a test's fixture is.
        route = route if route[0].function == MODULE else route[-1:]
        return Entry(value, lines, route, self._last_app, self.count)

    def add(self, new: Entry) -> None:
        replaced = list(filter(new.replaces, self.shared))
        for app, number in list(self.apps.items()) if replaced else ():
            if number != new.app:
                app.extensions[_REPLACED] += [entry for entry in replaced if entry.app == number]
        # A new list, since a worker's thread may be reading the old one.
        self.shared = [*(entry for entry in self.shared if entry not in replaced), new]
        self.count += 1

    def add_app(self, app: Flask, lines: Lines) -> None:
        """It gets what was declared before any app, or above the line that calls `init_app`."""
        for entry in self.shared:
            is_open = entry.app == self._last_app and entry.route not in self._routes_before_init
            if is_open and (entry.app == 0 or _is_above(entry.lines, lines)):
                entry.app, entry.route = entry.app + 1, _apart_from(lines, entry.lines)
                self._routes_before_init.add(entry.route)
        app.extensions[_REPLACED] = []
        self.apps[app] = self._last_app = self._last_app + 1
        self._last_init = lines


def _apart_from(other: Lines, lines: Lines) -> Lines:
    """The end of `lines`, from the first one that `other` does not share."""
    pairs = enumerate(zip(lines, other, strict=False))
    return lines[next((n for n, (ours, theirs) in pairs if ours != theirs), 0) :]


def _is_above(lines: Lines, init: Lines) -> bool:
    """Whether `lines` go through the function that calls `init_app`, at an earlier line."""
    fork = _apart_from(init, lines)[0]
    is_same_function = (fork.file, fork.function) == (init[-1].file, init[-1].function)
    return is_same_function and fork.number < init[-1].number
