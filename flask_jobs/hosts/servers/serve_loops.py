"""Servers with no hooks: Werkzeug, waitress, uvicorn and Granian.

Each is known by its serve loop being on some thread's stack. That proves both that this process
serves and that the app has finished loading. Nothing earlier does: any script or command may load
the app first and start a server later.
"""

import os
import signal
import threading
from types import FrameType

from werkzeug.serving import is_running_from_reloader

from flask_jobs.compat import greenlets, stack
from flask_jobs.hosts.servers import exits, polling
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, multiprocessing_start_id, unique_start_id

# After Ctrl-C the reloader's parent is in `subprocess.call`, which waits this long and then kills.
RELOADER_PATIENCE = 0.25
# A reload has no limit of its own, but whoever saved the file is waiting for it.
DEVELOPER_PATIENCE = 4.0

_interrupted = False


def watch() -> None:
    exits.prepare_main_thread()
    _notice_ctrl_c()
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
            for recognise in (_werkzeug, _waitress, _granian, _uvicorn):
                if server := recognise(frames):
                    return server, ident
    return None


def _werkzeug(frames: list[FrameType]) -> Server | None:
    """`flask run` or `app.run()`. The reloader's parent loads the app too, but has no loop."""
    if not stack.find(frames, "werkzeug.serving", "serve_forever"):
        return None
    return Server("werkzeug", unique_start_id(), _werkzeug_time_to_stop, lifetime.is_stopping)


def _notice_ctrl_c() -> None:
    """Under the reloader, tell Ctrl-C from a reload, which allows more time."""
    if (
        is_running_from_reloader()
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ):
        signal.signal(signal.SIGINT, _on_sigint)


def _on_sigint(number: int, frame: FrameType | None) -> None:
    global _interrupted
    _interrupted = True
    lifetime.note_stopping()
    raise KeyboardInterrupt


def _werkzeug_time_to_stop() -> float | None:
    if not is_running_from_reloader():
        return None
    return lifetime.time_left(RELOADER_PATIENCE if _interrupted else DEVELOPER_PATIENCE)


def _waitress(frames: list[FrameType]) -> Server | None:
    """One process, which sets no limit on stopping."""
    if not stack.find(frames, "waitress.server", "run"):
        return None
    return Server("waitress", unique_start_id(), is_stopping=lifetime.is_stopping)


def _uvicorn(frames: list[FrameType]) -> Server | None:
    """An adapter to ASGI passes no lifespan event on, and only this frame refers to the server."""
    frame = stack.find(frames, "uvicorn.server", "run")
    running = frame.f_locals.get("self") if frame else None
    if not (running and running.started):  # It may load the app inside that call.
        return None
    start_id = multiprocessing_start_id()
    return Server(
        "uvicorn", start_id, is_stopping=lambda: running.should_exit or lifetime.is_stopping()
    )


def _granian(frames: list[FrameType]) -> Server | None:
    """Its workers are multiprocessing children of a supervisor that never loads the app."""
    if not stack.find(frames, "granian.server", "_spawn_wsgi_worker"):
        return None
    allowed = _granian_kill_timeout(frames)
    return Server(
        name="granian",
        start_id=multiprocessing_start_id(),
        time_to_stop=lambda: lifetime.time_left(allowed),
        is_stopping=lifetime.is_stopping,
        exits_on_sigterm=True,
    )


def _granian_kill_timeout(frames: list[FrameType]) -> float | None:
    """Only a forked worker can see the setting: the supervisor's frames are still below its own."""
    frame = stack.find(frames, "granian.server", "serve")
    supervisor = frame.f_locals.get("self") if frame else None
    return getattr(supervisor, "workers_kill_timeout", None) or None
