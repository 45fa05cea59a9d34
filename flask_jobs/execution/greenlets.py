"""What is different once gevent has turned threads into greenlets."""

import os
import sys
import threading
from typing import Any

_THREAD_PREFIX = "jobs-"

_worker_threads: set[int | None] = set()


def are_threads() -> bool:
    """Whether this process's threads are greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def _note_worker_threads() -> None:
    global _worker_threads
    if are_threads():
        named = (t for t in threading.enumerate() if t.name.startswith(_THREAD_PREFIX))
        _worker_threads = {thread.ident for thread in named}


def _park_worker_threads() -> None:
    """Real threads do not survive a fork, but greenlets do.

    The copy would claim runs in its parent's name, repeat running jobs, and read from its parent's
    connections. Killing the greenlets would run their `finally` blocks, which is no better, so each
    is sent back to the hub for good when it is next switched to.
    """
    if not are_threads():
        return
    gevent, greenlet = sys.modules["gevent"], sys.modules["greenlet"]
    inherited = _worker_threads - {threading.get_ident()}  # gevent's ident is the greenlet's id.
    earlier = greenlet.gettrace()

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        if earlier:
            earlier(event, greenlets)
        while id(greenlets[1]) in inherited:
            gevent.get_hub().switch()

    greenlet.settrace(on_switch)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_worker_threads, after_in_child=_park_worker_threads)
