"""Servers with no hooks, known by their serve loop being on some thread's stack.

Finding the loop proves both that this process serves and that the app has finished loading.
Nothing earlier does: any script or command may load the app first and start a server later.
"""

import os
import threading

from werkzeug.serving import is_running_from_reloader

from flask_jobs.compat import greenlets, stack
from flask_jobs.hosts.servers import exits, granian, polling, uvicorn, waitress, werkzeug
from flask_jobs.hosts.servers.server import Server


def watch() -> None:
    exits.prepare_main_thread()
    werkzeug.notice_ctrl_c()
    # A loop that is running already says nothing about this app being ready. And a greenlet cannot
    # see the stacks of other greenlets.
    if not (_find_loop() or greenlets.are_threads()):
        polling.start_when_found(_find_unless_patched)


def _find_unless_patched() -> Server | None:
    """If gevent has patched since, a worker would be a greenlet of this thread, and end with it."""
    return None if greenlets.are_threads() else find_server()


def find_server() -> Server | None:
    """Describe the server whose loop is running, if any, and arrange its stop."""
    if not (found := _find_loop()):
        return None
    server, ident = found
    exits.stop_at_exit(next((each for each in threading.enumerate() if each.ident == ident), None))
    if not server.exits_on_sigterm:
        exits.stop_on_sigterm()
    return server


def _find_loop() -> tuple[Server, int] | None:
    # A `flask` command that has a server on a second thread, say for metrics, does not serve.
    on_any_thread = "FLASK_RUN_FROM_CLI" not in os.environ or is_running_from_reloader()
    for ident, frames in stack.of_all_threads().items():
        if on_any_thread or ident == threading.main_thread().ident:
            for kind in (werkzeug, waitress, granian, uvicorn):
                if server := kind.recognise(frames):
                    return server, ident
    return None
