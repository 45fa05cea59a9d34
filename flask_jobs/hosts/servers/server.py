"""What the rest of the package may know about the server that a process belongs to."""

import hashlib
import multiprocessing
import socket
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    """One start of a server, as one of its processes sees it."""

    name: str

    start_id: str
    """The same in every process of this start, recycled ones included, and nowhere else."""

    time_to_stop: Callable[[], float | None] = lambda: None
    """The seconds left before the server kills a stopping process; None if it never does."""

    is_stopping: Callable[[], bool] = lambda: False
    """Cheap to ask. It may turn true well before `stop`, while requests are still finishing."""

    before_recycling: Callable[[Callable[[], None]], None] = lambda drain: None
    """Takes a function that a server which can wait calls, still serving, before it replaces this
    process. It may block. `stop` follows as usual."""

    starting_thread: Callable[[], AbstractContextManager[None]] = nullcontext
    """Start any thread inside this."""

    exits_on_sigterm: bool = False
    """Whether the server turns SIGTERM into a normal exit, at which the apps are stopped."""


def this_process(name: str) -> Server:
    """Describe a server that consists of the calling process alone."""
    return Server(name, unique_start_id())


def unique_start_id() -> str:
    return uuid.uuid4().hex


def shared_start_id(*facts: object) -> str:
    """Return an id that all processes of this machine get from the same facts."""
    return hashlib.sha256(repr((socket.gethostname(), facts)).encode()).hexdigest()[:32]


def multiprocessing_start_id() -> str:
    """multiprocessing draws its key at random in the supervisor and hands it to every child."""
    return shared_start_id(bytes(multiprocessing.current_process().authkey))
