"""What is different once gevent has turned threads into greenlets."""

import functools
import importlib
import operator
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from flask_jobs.compat import loaded

_THREAD_PREFIX = "jobs-"

_worker_threads: list[threading.Thread] = []


def are_threads() -> bool:
    """Whether this process's threads are greenlets."""
    is_patched = loaded.attribute("gevent.monkey", "is_module_patched")
    return bool(is_patched and is_patched("threading"))


def start_real_thread(target: Callable[[], None], name: str) -> None:
    """Greenlets share one real thread, in which an event loop would be running for all of them."""
    if are_threads():
        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")(target, ())
    else:
        threading.Thread(target=target, name=name, daemon=True).start()


def real_threads(count: int | None) -> ThreadPoolExecutor:
    """A pool of real threads, even under gevent. A `count` of None means Python's default."""
    return (_GeventExecutor if are_threads() else ThreadPoolExecutor)(count, "flask-jobs")


class _GeventExecutor(ThreadPoolExecutor):
    """Python's own would start greenlets, which it cannot join at exit from another real thread."""

    @functools.cached_property
    def _pool(self) -> Any:
        # Only this attribute has the size that Python chose for a `count` of None.
        return importlib.import_module("gevent.threadpool").ThreadPool(self._max_workers)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future, call_back = Future[Any](), threadsafe_caller()

        def work() -> None:
            try:
                call_back(future.set_result, function(*args, **kwargs))
            except BaseException as error:  # noqa: BLE001  The future passes it on.
                call_back(future.set_exception, error)

        future.set_running_or_notify_cancel()
        sys.modules["gevent"].spawn(self._pool.apply, work)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.kill()


def real_thread_id() -> int:
    if are_threads():
        return int(sys.modules["gevent.monkey"].get_original("_thread", "get_ident")())
    return threading.get_ident()


def threadsafe_caller() -> Callable[..., object]:
    """Returns `call(function, *args)`, for another real thread to call back into this one.

    gevent's objects may be used only on their own thread, so the call is handed to this one's hub.
    Without gevent it is a plain call.
    """
    if not are_threads():
        return operator.call
    gevent = sys.modules["gevent"]
    return functools.partial(gevent.get_hub().loop.run_callback_threadsafe, gevent.spawn)


def _note_worker_threads() -> None:
    global _worker_threads
    if are_threads():
        _worker_threads = [t for t in threading.enumerate() if t.name.startswith(_THREAD_PREFIX)]


def _park_worker_threads() -> None:
    """Real threads do not survive a fork, but greenlets do.

    The copy would claim runs in its parent's name, repeat running jobs, and read from its parent's
    connections. Killing the greenlets would run their `finally` blocks, which is no better, so each
    is sent back to the hub for good when it is next switched to.
    """
    if not are_threads():
        return
    gevent, greenlet = sys.modules["gevent"], sys.modules["greenlet"]
    # gevent's ident is the greenlet's id. A thread that has yet to begin has none.
    inherited = {thread.ident for thread in _worker_threads} - {threading.get_ident()}
    starting = [thread for thread in _worker_threads if thread.ident is None]
    earlier = greenlet.gettrace()

    def is_inherited(target: Any) -> bool:
        # Until a thread begins, only the method that its greenlet is to run leads to it.
        thread = getattr(getattr(target, "_run", None), "__self__", None)
        return id(target) in inherited or any(thread is each for each in starting)

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        if earlier:
            earlier(event, greenlets)
        while is_inherited(greenlets[1]):
            gevent.get_hub().switch()

    greenlet.settrace(on_switch)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_worker_threads, after_in_child=_park_worker_threads)
