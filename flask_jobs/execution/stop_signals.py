"""Handle the signals that ask a process to stop, in this process and not in its forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK")

_earlier: dict[int, Any] = {}


def take_over(handle: Callable[[], None]) -> None:
    """Call this on the main thread."""
    for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
        _earlier.setdefault(number, signal.signal(number, lambda *_: handle()))


@contextmanager
def handled_by(handle: Callable[[], None]) -> Iterator[None]:
    """Does nothing on any thread but the main one, which alone may set a handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    take_over(handle)
    try:
        yield
    finally:
        _give_back()


def restore_defaults() -> None:
    """Have them end this process as they end a script, whoever handled them before."""
    _earlier.clear()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _give_back() -> None:
    while _earlier:
        number, handler = _earlier.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


# Otherwise `multiprocessing` could not terminate a fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_back)
