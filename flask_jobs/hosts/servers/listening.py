"""Notices when this process opens a port, the first sign that a script is going to serve."""

import functools
import socket
from collections.abc import Callable
from typing import Any


@functools.cache
def call_when_port_opens(callback: Callable[[], None]) -> None:
    """Call it on the thread that opens one, each time that any does."""
    bind, listen = socket.socket.bind, socket.socket.listen

    def bind_and_tell(self: socket.socket, address: Any) -> None:
        bind(self, address)
        # uvloop does not call `listen`. A bind to any free port is a client's, or a probe.
        if not (isinstance(address, tuple) and address[1] == 0):
            callback()

    def listen_and_tell(self: socket.socket, *backlog: int) -> None:
        listen(self, *backlog)
        callback()

    socket.socket.bind = bind_and_tell  # type: ignore[method-assign, assignment]
    socket.socket.listen = listen_and_tell  # type: ignore[method-assign, assignment]
