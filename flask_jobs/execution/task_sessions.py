"""Gives each async run its own session from a `scoped_session` that goes by the thread.

All async runs share one thread. They would otherwise share a session too, and the first to end
would throw away what the others had not committed. Flask-SQLAlchemy goes by the app context.
"""

import functools
from collections import defaultdict
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from flask_jobs import shared_loop
from flask_jobs.compat import loaded

_of_this_run: ContextVar[defaultdict[object, SimpleNamespace] | None]
_of_this_run = ContextVar("flask_jobs.sessions", default=None)


def isolate() -> None:
    """Call this in the run's own context."""
    _of_this_run.set(defaultdict(SimpleNamespace))
    if registry_class := loaded.attribute("sqlalchemy.util", "ThreadLocalRegistry"):
        _replace_thread_local(registry_class)


@functools.cache
def _replace_thread_local(registry_class: Any) -> None:
    """Its `registry` is a `threading.local`. On the shared loop, it becomes the run's own."""
    slot = registry_class.registry

    def storage(registry: object) -> object:
        own = _of_this_run.get()
        if own is not None and shared_loop.is_current():
            return own[registry]
        return slot.__get__(registry)

    registry_class.registry = property(storage, slot.__set__)
