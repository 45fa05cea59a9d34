"""Read call stacks, to learn which program loaded the app or which line a thread is at.

Environment variables such as SERVER_SOFTWARE cannot identify a server's worker: they are also set
in its master, and children inherit them.
"""

import gc
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType


def callers() -> Iterator[FrameType]:
    """Return the frames that led to this call, innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def find(frames: Iterable[FrameType], package: str, function: str = "") -> FrameType | None:
    """Return the first frame in a module or package, and in `function` if that is given."""
    for frame in frames:
        in_package = f"{frame.f_globals.get('__name__')}.".startswith(f"{package}.")
        if in_package and function in ("", frame.f_code.co_name):
            return frame
    return None


def skip_outer(entry: TracebackType | None, *packages: str) -> TracebackType | None:
    """Start a traceback below its outer frames in these packages. Only a frame names its module."""
    while entry and entry.tb_next and any(find([entry.tb_frame], name) for name in packages):
        entry = entry.tb_next
    return entry


def modules_being_imported() -> frozenset[str]:
    """Python has no public way to tell a module that is half imported from one that is done."""
    names = (f.f_globals.get("__name__") for f in callers() if f.f_code.co_name == "<module>")
    return frozenset(name for name in names if name in sys.modules)


def of_all_threads() -> dict[int, list[FrameType]]:
    """The frames of each thread, innermost first, by its identifier."""
    # Python 3.11 can deadlock if a collection runs a finalizer during this call (CPython 106883).
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        innermost = sys._current_frames()
    finally:
        if was_enabled:
            gc.enable()
    return {
        ident: [frame for frame, _ in traceback.walk_stack(first)]
        for ident, first in innermost.items()
    }
