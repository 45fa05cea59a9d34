"""How a child process can load the same app as this one, for `isolated=True`."""

import ast
import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple, Self

from flask import Flask
from flask.cli import find_app_by_string, find_best_app

HINT = "Set JOBS_APP as you would `flask --app`, such as 'shop:create_app()'."


class Address(NamedTuple):
    module: str
    expression: str
    """A variable or a call, as in `flask --app`. Empty to let Flask look."""
    script: str | None = None
    """The file, if the module is the main script."""

    def load(self) -> Flask:
        if self.script:
            # Under another name, as multiprocessing does, so that its main block does not run.
            spec = importlib.util.spec_from_file_location("__mp_main__", self.script)
            if spec is None or spec.loader is None:
                raise ImportError(f"{self.script} is not a Python file.")
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(self.module)
        return (
            find_app_by_string(module, self.expression)
            if self.expression
            else find_best_app(module)
        )


@dataclass(frozen=True)
class Origin:
    """What the call stack showed while the app was being set up."""

    modules: tuple[str, ...]
    """Those that were being imported, innermost first."""
    factory: Address | None

    @classmethod
    def trace(cls, app: Flask) -> Self:
        modules, factory = [], None
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            module = frame.f_globals.get("__name__", "")
            if frame.f_code.co_name == "<module>":
                modules.append(module)
            elif any(value is app for value in frame.f_locals.values()):
                factory = _as_call(frame, module) or factory
        return cls(tuple(modules), factory)

    def address(self, app: Flask, setting: str | None) -> Address | None:
        if setting:
            module, _, expression = setting.partition(":")
            return Address(module.strip().removesuffix(".py").replace("/", "."), expression.strip())
        for module in self.modules:
            for variable, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
                if value is app and (address := _address(module, variable)):
                    return address
        return self.factory


def _as_call(frame: FrameType, module: str) -> Address | None:
    """The call that made this frame, if it is of a top-level function with literal arguments."""
    name = frame.f_code.co_name
    arguments = inspect.getargvalues(frame)
    if frame.f_code.co_qualname != name or arguments.varargs:
        return None
    given = {argument: arguments.locals.get(argument) for argument in arguments.args}
    given |= arguments.locals.get(arguments.keywords or "", {})
    try:
        ast.literal_eval(repr(given))
    except (ValueError, SyntaxError):
        return None
    return _address(module, f"{name}({', '.join(f'{k}={v!r}' for k, v in given.items())})")


def _address(module: str, expression: str) -> Address | None:
    if module not in ("__main__", "__mp_main__") and not module.startswith("uwsgi_file_"):
        return Address(module, expression)
    main = sys.modules[module]
    if main.__spec__ and main.__spec__.name != module:  # python -m
        return Address(main.__spec__.name, expression)
    script = getattr(main, "__file__", None)
    return Address(module, expression, script) if script else None
