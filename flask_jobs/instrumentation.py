"""Keeps a worker's own queries out of OpenTelemetry, where each would be a trace by itself.

An app instruments its database drivers without telling us, so this does not depend on
`use_opentelemetry`. It imports nothing that the app has not.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from flask_jobs.compat import loaded

_unsuppressed: ContextVar[Any] = ContextVar("flask_jobs.unsuppressed", default=None)
"""Inside `suppressed`, OpenTelemetry's context as it was before."""


@contextmanager
def suppressed() -> Iterator[None]:
    """No instrumented library makes spans inside. It can also decorate a function."""
    suppress = loaded.attribute("opentelemetry.instrumentation.utils", "suppress_instrumentation")
    with ExitStack() as stack:
        if suppress and _unsuppressed.get() is None:
            from opentelemetry import context

            stack.callback(_unsuppressed.reset, _unsuppressed.set(context.get_current()))
            stack.enter_context(suppress())
        yield


@contextmanager
def resumed() -> Iterator[None]:
    """Undo `suppressed`, for a call to the app's own code."""
    with ExitStack() as stack:
        if (before := _unsuppressed.get()) is not None:
            from opentelemetry import context

            stack.callback(_unsuppressed.reset, _unsuppressed.set(None))
            stack.callback(context.detach, context.attach(before))
        yield
