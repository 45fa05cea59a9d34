"""Which module is setting up an app. Flask keeps only the name that the app was given."""

from typing import Any

from flask_jobs.compat import stack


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
