"""waitress: one process, which sets no limit on stopping."""

from types import FrameType

from flask_jobs.compat import stack
from flask_jobs.hosts.servers.lifetime import lifetime
from flask_jobs.hosts.servers.server import Server, unique_start_id


def recognise(frames: list[FrameType]) -> Server | None:
    if not stack.find(frames, "waitress.server", "run"):
        return None
    return Server("waitress", unique_start_id(), is_stopping=lifetime.is_stopping)
