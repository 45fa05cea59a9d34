"""Choose how to start and stop, from what loaded the app or sent it a request."""

import atexit
import os
import sys
from wsgiref.types import WSGIEnvironment

from flask import Flask

from flask_jobs.compat import stack
from flask_jobs.execution.isolation import child
from flask_jobs.hosts.servers import exits, gunicorn, serve_loops, uwsgi
from flask_jobs.hosts.servers.lifetime import Callback, Watch, lifetime
from flask_jobs.hosts.servers.server import Server, this_process, unique_start_id


def watch(app: Flask, start: Callback, stop: Callback) -> None:
    """Call `start` once in each process that serves `app`, and `stop` at its graceful end.

    `start` comes after the app has loaded, on any thread, and must return at once. `stop` may
    block. An app made after the server is up, or under an unknown one, is left to `first_request`.
    """
    if lifetime.server is not None or child.is_child or _is_test_run():
        return
    waiting = Watch(start, stop)
    # The callbacks refer to the app, so only the app may own them until they start.
    app.extensions.setdefault("jobs.watches", []).append(waiting)
    lifetime.add(waiting)
    if uwsgi.is_present():
        uwsgi.watch()
    else:
        _watch_this_process()


def _watch_this_process() -> None:
    if not lifetime.has_waiting_apps:
        return
    if gunicorn.is_present():
        gunicorn.watch()
    elif "mod_wsgi" not in sys.modules:  # It has no loop, and logs a stack for a signal handler.
        serve_loops.watch()


# The process that loads the app may leave serving to its forks, as gunicorn's master does.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_this_process)


def first_request(environ: WSGIEnvironment, stop: Callback) -> Server | None:
    """Return the server behind the request being handled, or None if jobs should not run here.

    Call this from inside the WSGI call. Given a server, the caller starts the app itself: a
    `watch` with an equal `stop` is called off, unless it has just fired on another thread, and
    either way `stop` is called once.
    """
    if lifetime.is_fork_of_server or lifetime.is_stopping():
        return None
    if stack.find(stack.callers(), "werkzeug.test") or _is_test_run():
        return None
    server = lifetime.server or _identify(environ)
    return lifetime.adopt(server, stop) if server else None


def declared(stop: Callback) -> Server | None:
    """Like `first_request`, for a process that says that it serves, and may have had no request.

    None under gunicorn and uWSGI, where this may be the master, and each worker starts by itself.
    """
    if uwsgi.is_present() or gunicorn.is_present() or lifetime.is_fork_of_server or _is_test_run():
        return None
    exits.prepare_main_thread()
    exits.stop_on_sigterm()
    server = lifetime.server or _identify({})
    return lifetime.adopt(server, stop) if server else None


def unknown_caller(stop: Callback) -> Server | None:
    """Describe a process in which any code may have called the app, and stop it at its exit.

    None in a fork of a server: that ends with its request, and would take its runs with it.
    """
    if lifetime.is_fork_of_server or lifetime.is_stopping():
        return None
    server = this_process("a WSGI caller")
    atexit.register(stop, server)
    return server


def _identify(environ: WSGIEnvironment) -> Server | None:
    if uwsgi.is_present():
        return uwsgi.find_server()
    if server := gunicorn.from_request() or serve_loops.find_server():
        return server
    exits.stop_at_exit()
    exits.stop_on_sigterm()
    name = environ.get("SERVER_SOFTWARE") or "a WSGI server"
    return Server(name, unique_start_id(), is_stopping=lifetime.is_stopping)


def _is_test_run() -> bool:
    """True in a fork of a test run too, such as pytest-flask's `live_server`.

    Test runners announce themselves only in environment variables, which a real server that a test
    starts would inherit.
    """
    return any(
        stack.find(frames, "_pytest") or stack.find(frames, "unittest.main")
        for frames in stack.of_all_threads().values()
    )
