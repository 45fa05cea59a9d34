"""How a child process can load the same app as this one, for `isolated=True`.

The child repeats what this process is known to have done. It never works out a factory's
arguments: with wrong ones, the job would run in another app and nobody would be told.
"""

import importlib
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NamedTuple

import click
from flask import Flask
from flask.cli import ScriptInfo, find_app_by_string

from flask_jobs.compat import call_site, loaded, running_code

HINT = "Set JOBS_APP as you would `flask --app`, such as 'shop:create_app()'."
_SCRIPT_NAMES = ("__main__", "__mp_main__", "uwsgi_file_", "_mod_wsgi_")
"""How the names begin that Python and servers give to a script. They cannot be imported."""
_SERVER_TARGET = re.compile(r"(?:--[\w-]+=)?(?P<module>[\w.]+):(?P<call>(?P<name>\w+)(\(.*\))?)")


class Address(NamedTuple):
    """Where the app is, in a form that can be sent to the child."""

    expression: str | None
    """A variable or a call in `module`. With no module, it is the value of `flask --app`."""
    module: str | None = None
    script: str | None = None
    """The module's file, if it is a script."""

    def load(self) -> Flask:
        if self.module is None:
            return ScriptInfo(self.expression, set_debug_flag=False).load_app()
        module = _load_script(self.script) if self.script else importlib.import_module(self.module)
        return find_app_by_string(module, self.expression or "")


class _Origin(NamedTuple):
    """What was going on while the app was set up."""

    callers: list[tuple[str, str]]
    flask_command: ScriptInfo | None
    gunicorn_target: str
    call: call_site.FactoryCall | None


def remember(app: Flask) -> None:
    context = click.get_current_context(silent=True)
    command = context.find_object(ScriptInfo) if context else None
    app.extensions["jobs.origin"] = _Origin(
        running_code.callers(),
        command,
        call_site.gunicorn_target(),
        call_site.find_factory_call(app),
    )


def find_address(app: Flask, setting: str | None, job_module: str) -> Address | None:
    if setting:
        return Address(setting)
    origin: _Origin = app.extensions["jobs.origin"]
    return (
        _from_variable(app, origin, job_module)
        or _from_flask_command(app, origin)
        or _from_server_command(origin)
        or _from_call(origin)
    )


def _from_variable(app: Flask, origin: _Origin, job_module: str) -> Address | None:
    # An outer module, such as wsgi.py, may have added to the app. The main script comes last
    # unless the job is in it, since it may start a server as it loads.
    modules = [module for module, function in origin.callers if function == "<module>"]
    for module in sorted(modules, key=lambda name: name == "__main__" and name != job_module):
        for variable, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is app and (address := _in_module(module, variable)):
                return address
    return None


def _from_flask_command(app: Flask, origin: _Origin) -> Address | None:
    command = origin.flask_command
    if command is None or command.load_app() is not app:
        return None
    if (factory := command.create_app) is None:
        return Address(command.app_import_path)
    name = getattr(factory, "__name__", "")  # It was given to a `FlaskGroup`.
    if loaded.attribute(factory.__module__, name) is not factory:
        return None
    return _in_module(factory.__module__, f"{name}()")


def _from_server_command(origin: _Origin) -> Address | None:
    """A factory that the server was told to call, and that did set up this app."""
    uwsgi_options = loaded.attribute("uwsgi", "opt") or {}
    uwsgi_target = os.fsdecode(uwsgi_options.get("module", ""))
    for argument in [origin.gunicorn_target, uwsgi_target, *sys.argv[1:]]:
        if target := _SERVER_TARGET.fullmatch(argument):
            factory = loaded.attribute(target["module"], target["name"])
            defined_as = getattr(factory, "__module__", ""), getattr(factory, "__name__", "")
            if defined_as in origin.callers:
                return Address(target["call"], target["module"])
    return None


def _from_call(origin: _Origin) -> Address | None:
    call = origin.call
    return _in_module(call.module, call.expression) if call and call.has_returned() else None


def _in_module(module: str, expression: str) -> Address | None:
    if not module.startswith(_SCRIPT_NAMES):
        return Address(expression, module)
    spec = loaded.attribute(module, "__spec__")
    if spec and spec.name != module:  # python -m
        return Address(expression, spec.name)
    script = loaded.attribute(module, "__file__")
    return Address(expression, module, script) if script else None


def _load_script(path: str) -> ModuleType:
    """Load it as multiprocessing does: under another name, so that its main block does not run.

    It has a file and no `__spec__`, so the processes of a job's pool load it from that file too.
    """
    module = ModuleType("__mp_main__")
    module.__file__ = path
    sys.modules["__main__"] = sys.modules[module.__name__] = module
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module
