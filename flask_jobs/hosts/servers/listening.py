"""Notices when this process opens a port, the first sign that a script is going to serve."""

import functools
import socket
from collections.abc import Callable
from typing import Any

_METHODS = ("bind", "listen")  # uvloop calls only the first, and a worker only the second.


@functools.cache
def call_when_port_opens(callback: Callable[[], None]) -> None:
    """Call it on the thread that opens one, each time that any does."""
    for name in _METHODS:
        if method := getattr(socket.socket, name, None):
            setattr(socket.socket, name, _followed_by(callback, method))


def _followed_by(callback: Callable[[], None], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_both(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        callback()
        return result

    return call_both
