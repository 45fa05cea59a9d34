"""Where in the app's code we are being called from."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from flask import Flask

from flask_jobs.compat import stack

# Python gives a decorator nothing but the function. Only the call stack shows whether an app
# factory has reached the same line again, for which app, and whether another decorator will wrap
# what ours returns.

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
    written = _call_at(next(_frames()))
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


# Which call of a factory is making an app, so that an isolated job's process can repeat it.
#
# Only the call stack shows that. The arguments are taken as they are written in the call, never
# from the factory's variables, which it may have changed.


class FactoryCall(NamedTuple):
    module: str
    expression: str
    code: CodeType

    def has_returned(self) -> bool:
        """False of a `main()` that makes the app and goes on to serve it, which is no factory."""
        return not any(
            f.f_code is self.code for its in stack.of_all_threads().values() for f in its
        )


def find_factory_call(app: Flask) -> FactoryCall | None:
    """Call this from `init_app`. The factory is the outermost function that has the app."""
    site = here()
    if not (depths := site.functions_with(app)):
        return None
    frame = site.calls[depths[0]]
    code, namespace = frame.f_code, frame.f_globals
    factory = namespace.get(code.co_name)
    if not (inspect.isfunction(factory) and factory.__code__ is code):
        return None
    takes_any = any(inspect.getargs(code))
    arguments = _literal_arguments(frame.f_back, factory) if takes_any else []
    if arguments is None:
        return None
    return FactoryCall(
        namespace.get("__name__", ""), f"{code.co_name}({', '.join(arguments)})", code
    )


def gunicorn_target() -> str:
    """What gunicorn is loading, which only its configuration file may name."""
    frame = stack.find(stack.callers(), "gunicorn.util", "import_app")
    return f"{frame.f_locals.get('module')}:{frame.f_locals.get('obj')}" if frame else ""


def _literal_arguments(caller: FrameType | None, factory: object) -> list[str] | None:
    if caller is None or (written := _call_at(caller)) is None:
        return None
    call = written.node
    first, *attributes = ast.unparse(call.func).split(".")
    called = caller.f_locals.get(first, caller.f_globals.get(first))
    for name in attributes:
        called = inspect.getattr_static(called, name, None)
    if called is not factory:  # A partial, say, adds arguments that are not written here.
        return None
    try:
        for value in [*call.args, *(named.value for named in call.keywords)]:
            ast.literal_eval(value)
    except ValueError:
        return None
    return [ast.unparse(argument) for argument in [*call.args, *call.keywords]]


# Which module is setting up an app. Flask keeps only the name that the app was given.


def globals_of_caller() -> dict[str, Any]:
    """Those of the code that called Flask-Jobs.

    Nothing else leads to the file of `Flask("My shop")`: its `root_path` is the working directory,
    and `__main__` may be a server.
    """
    callers = (frame.f_globals for frame in stack.callers())
    return next(c for c in callers if not c.get("__name__", "").startswith("flask_jobs."))


def name_of_running_module() -> str:
    """The innermost module whose top level is executing, if there is one.

    Two apps that one factory makes differ in nothing but the module that calls it.
    """
    top = next((frame for frame in stack.callers() if frame.f_code.co_name == "<module>"), None)
    return str(top.f_globals.get("__name__", "")) if top else ""


# Reads how a call is written. A function cannot ask what its caller passed or does next.


class _WrittenCall(NamedTuple):
    node: ast.Call
    is_argument: bool
    """Whether its result goes straight into another call."""


def _call_at(frame: FrameType) -> _WrittenCall | None:
    """The call that a frame is making. None if its source cannot be read."""
    at = inspect.getframeinfo(frame, context=0).positions
    text = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return _calls_by_end(text).get((at.end_lineno, at.end_col_offset)) if at else None


@functools.lru_cache(maxsize=2)  # A test suite calls its factory from one file, again and again.
def _calls_by_end(text: str) -> dict[tuple[int | None, int | None], _WrittenCall]:
    try:
        calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    except SyntaxError:  # The file has changed since it was loaded.
        return {}
    arguments = {node for call in calls for node in call.args}
    arguments |= {named.value for call in calls for named in call.keywords}
    return {(c.end_lineno, c.end_col_offset): _WrittenCall(c, c in arguments) for c in calls}
