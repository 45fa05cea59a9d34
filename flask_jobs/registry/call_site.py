"""Where in the app a declaration was made, and what became of the name that it declared."""

import dis
import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any, NamedTuple

import click

from flask_jobs.compat import stack
from flask_jobs.log import logger


class Function(NamedTuple):
    file: str
    name: str


@dataclass(frozen=True, slots=True)
class CallSite:
    lines: tuple[tuple[Function, int], ...] = ()
    """The app's call stack, innermost first."""
    apps_made: int = 0
    """How many apps had been set up by then."""
    factories: frozenset[Function] = frozenset()
    """The functions that had set them up."""

    def is_same_line_for_another_app(self, earlier: "CallSite") -> bool:
        return self.apps_made != earlier.apps_made and self.lines[:1] == earlier.lines[:1]

    def repeats(self, earlier: "CallSite") -> bool:
        """Whether an app factory has reached this line again, through the same calls.

        A helper that one factory calls both before and after `init_app` does not repeat itself.
        """
        depth = next((n for n, (f, _) in enumerate(self.lines, 1) if f in self.factories), 1)
        is_same_way = self.lines[:depth] == earlier.lines[:depth]
        return is_same_way and self.is_same_line_for_another_app(earlier)


def lines_of_the_app() -> tuple[tuple[Function, int], ...]:
    return tuple(
        (Function(frame.f_code.co_filename, frame.f_code.co_qualname), frame.f_lineno)
        for frame in _frames_of_the_app()
    )


class Binding:
    """The name of a decorated function, which shows if another decorator was put above ours.

    That one wraps what ours returned, and so takes no part when Flask-Jobs calls the function.
    """

    def __init__(self, returned: Callable[..., Any], decorator: str, *, is_strict: bool) -> None:
        """If `is_strict`, any decorator above ours counts, even if it may be harmless."""
        self._returned = returned
        self._name = getattr(returned, "__name__", "")
        frame = next(_frames_of_the_app())
        self._place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self._decorator = decorator
        self._is_passed_on = is_strict and _is_result_passed_to_a_call(frame)
        # A function's variables can be read only through its frame, which keeps its callers alive.
        self._scope: FrameType | dict[str, Any]
        self._scope = frame.f_globals if frame.f_code.co_name == "<module>" else frame

    @functools.cached_property
    def mistake(self) -> str | None:
        """Read this once the app has loaded. A mistake is logged, once."""
        scope, self._scope = self._scope, {}
        bound = (scope.f_locals if isinstance(scope, FrameType) else scope).get(self._name)
        if not (self._is_passed_on or self._is_wrapped_by(bound)):
            return None
        text = (
            f"A decorator above {self._decorator} on {self._name} ({self._place}) is skipped when "
            f"Flask-Jobs calls the function. Put {self._decorator} on top."
        )
        logger.error(text)
        return text

    def _is_wrapped_by(self, bound: object) -> bool:
        is_ours = any(bound is inner for inner in _inside(self._returned, through_closures=False))
        if is_ours or isinstance(bound, click.Command):  # A command is a use, not a wrapper.
            return False
        return any(inner is self._returned for inner in _inside(bound, through_closures=True))


def _is_result_passed_to_a_call(frame: FrameType) -> bool:
    """Whether the frame hands what its present call returns straight on, as to a decorator."""
    following = (i for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
    return next(following).opname in ("PRECALL", "CALL")


def _frames_of_the_app() -> Iterator[FrameType]:
    return (frame for frame in stack.callers() if not stack.find([frame], "flask_jobs"))


def _inside(outermost: object, *, through_closures: bool) -> Iterator[object]:
    """A callable, and the callables that it wraps."""
    seen: set[int] = set()
    waiting = [outermost]
    while waiting:
        current: Any = waiting.pop()
        if id(current) in seen or not callable(current):
            continue
        seen.add(id(current))
        yield current
        attributes = {}
        kind: object = type(current)
        with suppress(AttributeError):  # Asked this way, a proxy does not look for its object.
            attributes = object.__getattribute__(current, "__dict__")
        waiting += attributes.values() if through_closures else [attributes.get("__wrapped__")]
        if through_closures and kind is functools.partial:
            waiting += [current.func, *current.args]
        elif through_closures and kind is FunctionType:
            for cell in current.__closure__ or ():
                with suppress(ValueError):  # It is empty.
                    waiting.append(cell.cell_contents)
