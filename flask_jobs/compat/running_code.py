"""Names the code that is running, for callers that must not handle frames themselves."""

import inspect

from flask_jobs.compat import stack


def callers() -> list[tuple[str, str]]:
    """The module and function of each call that led here, outermost first.

    Nothing else records which imports and which factory an app comes from. A module's own code
    has the function name `<module>`.
    """
    frames = reversed(list(stack.callers()))
    return [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in frames]


def line_of_coroutine(thread_id: int) -> str | None:
    """The line of the innermost coroutine that a thread is executing, if there is one.

    asyncio can say where a task is suspended, but not where a running one has got to.
    """
    for frame in stack.of_all_threads().get(thread_id, []):
        if frame.f_code.co_flags & inspect.CO_COROUTINE:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return None
