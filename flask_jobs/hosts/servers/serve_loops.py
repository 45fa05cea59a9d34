"""Servers with no hooks, known by their serve loop being on some thread's stack.

Finding the loop proves both that this process serves and that the app has finished loading.
"""

import threading

from flask_jobs.execution import stacks
from flask_jobs.hosts.servers import exits, granian, polling, waitress, werkzeug
from flask_jobs.hosts.servers.server import Server


def watch() -> None:
    if _find_loop():
        return  # The server is already up, so its loop says nothing about this app being ready.
    exits.stop_on_sigterm()
    werkzeug.notice_ctrl_c()
    polling.start_when_found(find_server)


def find_server() -> Server | None:
    """Describe the server whose loop is running, if any, and arrange its stop."""
    if not (found := _find_loop()):
        return None
    server, ident = found
    exits.stop_at_exit(next((each for each in threading.enumerate() if each.ident == ident), None))
    return server


def _find_loop() -> tuple[Server, int] | None:
    for ident, frames in stacks.of_all_threads().items():
        for recognise in (werkzeug.recognise, waitress.recognise, granian.recognise):
            if server := recognise(frames):
                return server, ident
    return None
