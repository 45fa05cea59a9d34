"""uvicorn, with the app behind an adapter to ASGI. Its workers are multiprocessing children."""

from types import FrameType

from flask_jobs.compat import stack
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, multiprocessing_start_id


def recognise(frames: list[FrameType]) -> Server | None:
    """The adapter passes no lifespan event on, and only this frame refers to the server."""
    frame = stack.find(frames, "uvicorn.server", "run")
    running = frame.f_locals.get("self") if frame else None
    if not (running and running.started):  # It may load the app inside that call.
        return None
    start_id = multiprocessing_start_id()
    return Server(
        "uvicorn", start_id, is_stopping=lambda: running.should_exit or lifetime.is_stopping()
    )
