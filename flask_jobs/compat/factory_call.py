"""Which call of a factory is making an app, so that an isolated job's process can repeat it.

Only the call stack shows that. The arguments are taken as they are written in the call, never from
the factory's variables, which it may have changed.
"""

import ast
import inspect
from types import CodeType, FrameType
from typing import NamedTuple

from flask import Flask

from flask_jobs.compat import call_site, source, stack


class FactoryCall(NamedTuple):
    module: str
    expression: str
    code: CodeType

    def has_returned(self) -> bool:
        """False of a `main()` that makes the app and goes on to serve it, which is no factory."""
        return not any(
            f.f_code is self.code for its in stack.of_all_threads().values() for f in its
        )


def find(app: Flask) -> FactoryCall | None:
    """Call this from `init_app`. The factory is the outermost function that has the app."""
    site = call_site.here()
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
    if caller is None or (written := source.call_at(caller)) is None:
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
