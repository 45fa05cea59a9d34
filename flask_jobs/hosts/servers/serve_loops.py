"""Servers with no hooks, known by their serve loop being on some thread's stack.

Finding the loop proves both that this process serves and that the app has finished loading.
"""

import threading

from werkzeug.serving import is_running_from_reloader

from flask_jobs.compat import stack
from flask_jobs.hosts.servers import exits, granian, listening, polling, uvicorn, waitress, werkzeug
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server

_LOADERS = ("flask.cli", "granian", "uvicorn", "waitress")


def watch() -> None:
    if _find_loop():
        return  # The server is already up, so its loop says nothing about this app being ready.
    werkzeug.notice_ctrl_c()
    listening.call_when_port_opens(_expect_server)
    # These may be handed a port that is open already.
    is_loaded_by_server = any(stack.find(stack.callers(), name) for name in _LOADERS)
    if is_loaded_by_server or is_running_from_reloader():
        _expect_server()


def _expect_server() -> None:
    if lifetime.server is None and lifetime.has_waiting_apps:
        exits.stop_on_sigterm()
        polling.start_when_found(find_server)


def find_server() -> Server | None:
    """Describe the server whose loop is running, if any, and arrange its stop."""
    if not (found := _find_loop()):
        return None
    server, ident = found
    exits.stop_at_exit(next((each for each in threading.enumerate() if each.ident == ident), None))
    return server


def _find_loop() -> tuple[Server, int] | None:
    for ident, frames in stack.of_all_threads().items():
        for kind in (werkzeug, waitress, granian, uvicorn):
            if server := kind.recognise(frames):
                return server, ident
    return None
