"""Werkzeug's development server, behind `flask run` and `app.run()`."""

import signal
import threading
from types import FrameType

from werkzeug.serving import is_running_from_reloader

from flask_jobs.compat import stack
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, unique_start_id

# After Ctrl-C the reloader's parent is in `subprocess.call`, which waits this long and then kills.
RELOADER_PATIENCE = 0.25
# A reload has no limit of its own, but whoever saved the file is waiting for it.
DEVELOPER_PATIENCE = 4.0

_interrupted = False


def recognise(frames: list[FrameType]) -> Server | None:
    """The reloader's parent loads the app too, but never reaches the serve loop."""
    if not stack.find(frames, "werkzeug.serving", "serve_forever"):
        return None
    return Server("werkzeug", unique_start_id(), _time_to_stop, lifetime.is_stopping)


def notice_ctrl_c() -> None:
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


def _time_to_stop() -> float | None:
    if not is_running_from_reloader():
        return None
    return lifetime.time_left(RELOADER_PATIENCE if _interrupted else DEVELOPER_PATIENCE)
