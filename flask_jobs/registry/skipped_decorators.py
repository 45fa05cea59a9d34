"""Finds a decorator above one of ours. It wraps what ours returned, so we never call it."""

from collections.abc import Callable
from typing import Any

import click

from flask_jobs.compat import call_site
from flask_jobs.log import logger


class SkippedDecorators:
    """For jobs and hooks, above which a decorator such as `@app.route` is harmless."""

    def __init__(self) -> None:
        self._unchecked: dict[str, tuple[call_site.Decorated, object, str]] = {}
        self._mistakes: dict[str, str] = {}

    def watch(self, returned: Callable[..., Any], decorator: str) -> None:
        """Call this from a decorator, with what it is about to return."""
        if statement := call_site.decorated(returned):
            self._unchecked.pop(statement.place, None)  # Of several of ours, the highest counts.
            if not statement.is_ours_on_top:
                self._unchecked[statement.place] = (statement, returned, decorator)

    def mistakes(self) -> list[str]:
        """Call this once the app has loaded. Each mistake is logged once."""
        unchecked, self._unchecked = self._unchecked, {}
        for place, (statement, returned, decorator) in unchecked.items():
            found = statement.variable()
            if not (found is returned or found is None or isinstance(found, click.Command)):
                self._mistakes[place] = _describe(statement, decorator)
                logger.error(self._mistakes[place])
        return list(self._mistakes.values())


def refuse_any_above(guard: Callable[..., Any]) -> Any:
    """What `admin_guard` returns. A skipped decorator may be the one that checks the login."""
    if (statement := call_site.decorated(guard)) is None:
        return _Unwrappable(guard)
    if not statement.is_ours_on_top:
        raise TypeError(_describe(statement, "@jobs.admin_guard"))
    return guard


class _Unwrappable:
    """Calls a guard, but makes `login_required(jobs.admin_guard(f))` fail in `functools.wraps`."""

    def __init__(self, guard: Callable[..., Any]) -> None:
        self._guard = guard

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._guard(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__qualname__":
            raise TypeError("A wrapper around jobs.admin_guard(...) is skipped. Put it inside.")
        raise AttributeError(name)


def _describe(statement: call_site.Decorated, decorator: str) -> str:
    return (
        f"A decorator above {decorator} on {statement.name} ({statement.place}) is skipped when "
        f"Flask-Jobs calls the function. Put {decorator} on top."
    )
