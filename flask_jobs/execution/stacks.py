"""Reads the call stacks of all threads."""

import gc
import sys
import traceback
from types import FrameType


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
