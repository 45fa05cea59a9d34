"""Finds a decorator above one of ours. It wraps what ours returned, so we never call it."""

from collections.abc import Callable
from typing import Any

import click

from flask_jobs.compat import call_site
from flask_jobs.log import logger


class SkippedDecorators:
    def __init__(self) -> None:
        self._unchecked: dict[str, tuple[call_site.Decorated, object, str]] = {}
        self._mistakes: list[str] = []

    def watch(self, returned: Callable[..., Any], decorator: str) -> None:
        """Call this from a decorator, with what it is about to return.

        What is above it may be harmless, as `@app.route` is. That shows once it has been applied.
        """
        if statement := call_site.decorated(returned):
            self._unchecked.pop(statement.place, None)  # Of several of ours, the highest counts.
            if not statement.is_ours_on_top:
                self._unchecked[statement.place] = (statement, returned, decorator)

    def is_guard_wrapped(self, guard: Callable[..., Any]) -> bool:
        """Anything around a guard counts, since it may be what checks the login."""
        if statement := call_site.decorated(guard):
            if statement.is_ours_on_top:
                return False
            self._report(_describe(statement, "@jobs.admin_guard"))
        elif call_site.may_be_an_argument():
            file, _, number = call_site.here().lines[-1]
            text = f"A wrapper around jobs.admin_guard(...) at {file}:{number} would be skipped."
            self._report(f"{text} Write it as a decorator, on top.")
        else:
            return False
        return True

    def mistakes(self) -> list[str]:
        """Call this once the app has loaded."""
        unchecked, self._unchecked = self._unchecked, {}
        for statement, returned, decorator in unchecked.values():
            found = statement.variable()
            if not (found is returned or found is None or isinstance(found, click.Command)):
                self._report(_describe(statement, decorator))
        return list(self._mistakes)

    def _report(self, mistake: str) -> None:
        if mistake not in self._mistakes:
            self._mistakes.append(mistake)
            logger.error(mistake)


def _describe(statement: call_site.Decorated, decorator: str) -> str:
    return (
        f"A decorator above {decorator} on {statement.name} ({statement.place}) is skipped when "
        f"Flask-Jobs calls the function. Put {decorator} on top."
    )
