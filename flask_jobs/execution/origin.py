"""How a child process can load the same app as this one, for `isolated=True`."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from flask import Flask
from flask.cli import find_app_by_string, find_best_app, prepare_import

from flask_jobs.compat import stack

HINT = "Set JOBS_APP as you would `flask --app`, such as 'shop:create_app()'."
_MADE_UP_NAMES = ("uwsgi_file_", "_mod_wsgi_")
"""How the names begin that servers give to a script."""


class Address(NamedTuple):
    module: str
    expression: str
    """A variable or a call, as in `flask --app`. Empty to let Flask look."""
    script: str | None = None
    """The file, if the module is the main script."""
    is_path: bool = False
    """Whether `module` is as a user gave it, and so may be the path of a file."""

    def load(self) -> Flask:
        if self.script:
            module = _load_script(self.script)
        else:
            name = prepare_import(self.module) if self.is_path else self.module
            module = importlib.import_module(name)
        if self.expression:
            return find_app_by_string(module, self.expression)
        return find_best_app(module)


class _Call(NamedTuple):
    """A call of a top-level function that had the app in a variable, and so may be its factory."""

    module: str
    code: CodeType
    arguments: dict[str, Any]


def remember(app: Flask) -> None:
    """Note the call stack while the app is set up. Only an isolated job has it examined."""
    modules: list[str] = []
    calls: list[_Call] = []
    for frame in stack.callers():
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if code.co_name == "<module>":
            modules.insert(0, module)
        elif code.co_qualname == code.co_name and module != __name__:
            names, varargs, keywords, found = inspect.getargvalues(frame)
            if not varargs and any(value is app for value in found.values()):
                given = {name: found.get(name) for name in names} | found.get(keywords or "", {})
                calls.insert(0, _Call(module, code, given))
    app.extensions["jobs.origin"] = (modules, calls)


def find_address(app: Flask, setting: str | None, job_module: str) -> Address | None:
    if setting:
        module, *rest = re.split(r":(?![\\/])", setting, maxsplit=1)  # Not at a drive's colon.
        return Address(module.strip(), rest[0].strip() if rest else "", is_path=True)
    modules, calls = app.extensions["jobs.origin"]
    # An outer module, such as wsgi.py, may have added to the app. The main script comes last
    # unless the job is in it, since it may start a server as it loads.
    for module in sorted(modules, key=lambda name: name == "__main__" and name != job_module):
        for variable, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is app and (address := _address(module, variable)):
                return address
    for call in calls:
        if (expression := _as_expression(call)) and (address := _address(call.module, expression)):
            return None if _has_yet_to_return(call) else address
    return None


def _has_yet_to_return(call: _Call) -> bool:
    """True of a `main()` that makes the app and goes on to serve it, which is no factory."""
    return any(f.f_code is call.code for its in stack.of_all_threads().values() for f in its)


def _as_expression(call: _Call) -> str:
    """The call as source code, or nothing if an argument is not a literal."""
    code, given = call.code, dict(call.arguments)
    function: Any = getattr(sys.modules.get(call.module), code.co_name, None)
    with suppress(TypeError, ValueError):  # A default need not be passed, so it may be any object.
        known = inspect.signature(function).parameters
        for name in list(given)[code.co_posonlyargcount :]:
            if name in known and given[name] is known[name].default:
                del given[name]
    try:
        ast.literal_eval(repr(given))
    except (ValueError, SyntaxError):
        return ""
    words = [
        repr(value) if place < code.co_posonlyargcount else f"{name}={value!r}"
        for place, (name, value) in enumerate(given.items())
    ]
    return f"{code.co_name}({', '.join(words)})"


def _address(module: str, expression: str) -> Address | None:
    if module not in ("__main__", "__mp_main__") and not module.startswith(_MADE_UP_NAMES):
        return Address(module, expression)
    main = sys.modules.get(module)
    spec = getattr(main, "__spec__", None)
    if spec and spec.name != module:  # python -m
        return Address(spec.name, expression)
    script = getattr(main, "__file__", None)
    return Address(module, expression, script) if script else None


def _load_script(path: str) -> ModuleType:
    # Under another name, as multiprocessing does, so that its main block does not run.
    loader = SourceFileLoader("__mp_main__", path)  # Named, since the file may be `app.wsgi`.
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules["__main__"] = sys.modules[loader.name] = module
    loader.exec_module(module)
    return module
