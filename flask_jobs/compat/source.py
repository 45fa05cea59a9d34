"""Reads how a call is written. A function cannot ask what its caller passed or does next."""

import ast
import functools
import inspect
import linecache
from types import FrameType
from typing import NamedTuple


class WrittenCall(NamedTuple):
    node: ast.Call
    is_argument: bool
    """Whether its result goes straight into another call."""


def call_at(frame: FrameType) -> WrittenCall | None:
    """The call that a frame is making. None if its source cannot be read."""
    at = inspect.getframeinfo(frame, context=0).positions
    text = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return _calls_by_end(text).get((at.end_lineno, at.end_col_offset)) if at else None


@functools.lru_cache(maxsize=2)  # A test suite calls its factory from one file, again and again.
def _calls_by_end(text: str) -> dict[tuple[int | None, int | None], WrittenCall]:
    try:
        calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    except SyntaxError:  # The file has changed since it was loaded.
        return {}
    arguments = {node for call in calls for node in call.args}
    arguments |= {named.value for call in calls for named in call.keywords}
    return {(c.end_lineno, c.end_col_offset): WrittenCall(c, c in arguments) for c in calls}
