"""Where in the app's code one of our decorators is being applied.

Python gives a decorator nothing but the function. Only the call stack shows whether an app factory
has reached the same line again, for which app, and whether another decorator will wrap
what ours returns.
"""

import inspect
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from flask import Flask

from flask_jobs.compat import source, stack

MODULE = "<module>"


class Line(NamedTuple):
    file: str
    function: str
    """`MODULE` outside any function."""
    number: int


class CallSite(NamedTuple):
    """The calls that led here, outermost first, and the line that each has reached."""

    calls: tuple[FrameType, ...]
    lines: tuple[Line, ...]

    def functions_with(self, app: Flask) -> list[int]:
        """The depths of the functions that have this app in a variable."""
        return [depth for depth, call in enumerate(self.calls) if app in _apps_in(call)]

    def nearest_apps(self) -> list[Flask]:
        """The apps in the variables of the innermost function that has any."""
        return next(filter(None, map(_apps_in, reversed(self.calls))), [])


class Decorated(NamedTuple):
    """A `def` or `class` statement whose decorators are being applied."""

    name: str
    place: str
    is_ours_on_top: bool
    frame: FrameType

    def variable(self) -> object:
        """What its name stands for, once the statement has finished."""
        return self.frame.f_locals.get(self.name)


def here() -> CallSite:
    calls = tuple(_frames())[::-1]
    lines = (Line(f.f_code.co_filename, f.f_code.co_qualname, f.f_lineno) for f in calls)
    return CallSite(calls, tuple(lines))


def may_be_an_argument() -> bool:
    """Whether the app's call of us is written as `wrapper(ours(...))`, or has no source to read."""
    written = source.call_at(next(_frames()))
    return written is None or written.is_argument


def decorated(function: Any) -> Decorated | None:
    """The statement that our decorator is part of. None if it is called as a plain function."""
    own = getattr(inspect.unwrap(function), "__code__", None)
    for depth, frame in enumerate(_frames()):
        line = frame.f_lineno  # Read once, since Python searches the whole module for it.
        for code in reversed(frame.f_code.co_consts):  # Later statements are quick to rule out.
            # Further out, a decorator of the app's may be passing its function on to ours.
            if isinstance(code, CodeType) and (depth == 0 or code is own) and _is_at(line, code):
                place = f"{code.co_filename}:{code.co_firstlineno}"
                name = code.co_name.removeprefix("<generic parameters of ").removesuffix(">")
                return Decorated(name, place, line == code.co_firstlineno, frame)
    return None


def _apps_in(frame: FrameType) -> list[Flask]:
    values = () if frame.f_code.co_name == MODULE else frame.f_locals.values()
    # Not `isinstance`, which would have a proxy such as `current_app` look for its object.
    return [value for value in values if issubclass(type(value), Flask)]


def _is_at(line: int, code: CodeType) -> bool:
    """Whether the line is between the first decorator of a statement and the end of its body."""
    # From Python 3.14, `__annotate__` has the annotations of a whole module, and spans its lines.
    if code.co_name == "__annotate__" or line < code.co_firstlineno:
        return False
    return any(number and line < number for _, _, number in code.co_lines())


def _frames() -> Iterator[FrameType]:
    """The app's frames, as far out as the module that is being executed."""
    for frame in stack.callers():
        if not stack.find([frame], "flask_jobs"):
            yield frame
            if frame.f_code.co_name == MODULE:
                return
