"""Granian, whose workers are multiprocessing children of a supervisor that never loads the app."""

from types import FrameType

from flask_jobs.compat import stack
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, multiprocessing_start_id


def recognise(frames: list[FrameType]) -> Server | None:
    if not stack.find(frames, "granian.server", "_spawn_wsgi_worker"):
        return None
    allowed = _kill_timeout(frames)
    return Server(
        name="granian",
        start_id=multiprocessing_start_id(),
        time_to_stop=lambda: lifetime.time_left(allowed),
        is_stopping=lifetime.is_stopping,
        exits_on_sigterm=True,
    )


def _kill_timeout(frames: list[FrameType]) -> float | None:
    """Only a forked worker can see the setting: the supervisor's frames are still below its own."""
    frame = stack.find(frames, "granian.server", "serve")
    supervisor = frame.f_locals.get("self") if frame else None
    return getattr(supervisor, "workers_kill_timeout", None) or None
