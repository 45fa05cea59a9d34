"""The one event loop on which a process runs its async jobs, wrappers and receivers.

A module's HTTP client or connection pool belongs to the loop that first used it, so the loop lasts
as long as the process, whichever workers come and go in it. For the same reason a blocked loop is
reported, and never replaced.
"""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar

from flask_jobs import clock
from flask_jobs.compat import greenlets, running_code
from flask_jobs.model.values.text import where_raised

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_GAP = 0.25
"""The most seconds that one call of `blocker` adds, so that a suspended process blames no job."""
BLOCKED_AFTER = 0.5
"""Seconds for which one task may run without awaiting, before the loop counts as blocked."""
_DATABASE_THREADS = 4


started_tasks: contextvars.ContextVar[set["asyncio.Task[Any]"] | None]
started_tasks = contextvars.ContextVar("flask_jobs.tasks", default=None)
"""Where this is set, it collects the unfinished tasks that are started on the shared loop."""
on_timeout: contextvars.ContextVar[Callable[[float], None] | None]
on_timeout = contextvars.ContextVar("flask_jobs.on_timeout", default=None)
"""Where this is set, it is called when a timeout expires, with the time at which that began."""
_MODULES_WITH_TIMEOUTS = ("asyncio.tasks", "asyncio.timeouts")
"""They have the timer callbacks of `wait`, `wait_for`, `as_completed` and `timeout`. That of
`sleep` is in another."""


class _Task(asyncio.Task[Any]):
    context = contextvars.Context()
    """It tells which run started the task. Python 3.11 has no `get_context`."""


@dataclass
class Blocker:
    """The task that is running on the loop, and for how long it has let no other run."""

    task: "asyncio.Task[Any] | None"
    context: contextvars.Context
    seen_at: float
    seconds: float = 0


class SharedLoop:
    def __init__(self) -> None:
        self._tasks: set[_Task] = set()
        """The loop itself holds its tasks only weakly."""
        self._blocker: Blocker | None = None
        self._started: futures.Future[asyncio.AbstractEventLoop] = futures.Future()
        self.call_on_starter = greenlets.threadsafe_caller()
        """Under gevent, it makes a call on the thread that started the loop."""
        greenlets.start_real_thread(partial(self._run, self.call_on_starter), "jobs-event-loop")
        self._loop = _result_of(self._started)

    @property
    def is_current(self) -> bool:
        return _running_loop() is self._loop

    def submit(
        self, coroutine: Coroutine[Any, Any, T], context: contextvars.Context
    ) -> futures.Future[T]:
        """Start a task. Its future's callbacks are safe to use under gevent too."""
        future, call_back = futures.Future[T](), greenlets.threadsafe_caller()

        async def to_the_end() -> None:
            try:
                call_back(_settle, future.set_result, await coroutine)
            except BaseException as error:  # noqa: BLE001  The future passes it on.
                call_back(_settle, future.set_exception, error)

        self._loop.call_soon_threadsafe(
            lambda: self._loop.create_task(to_the_end(), context=context)
        )
        return future

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for it, on another thread. It sees that thread's context variables."""
        return _result_of(self.submit(coroutine, contextvars.copy_context()))

    def run_unless_blocked(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Like `run`, but while something else blocks the loop the caller goes on without it."""
        context = contextvars.copy_context()
        future = self.submit(coroutine, context)
        while not futures.wait([future], 0.1).done:
            blocker = self.blocker()
            if blocker.seconds >= BLOCKED_AFTER and blocker.context is not context:
                return

    def blocker(self) -> Blocker:
        """Call this often: it times what is running by whether the loop answers in between."""
        now, task = clock.monotonic(), asyncio.current_task(self._loop)
        if (blocker := self._blocker) and blocker.task is task:
            blocker.seconds += min(now - blocker.seen_at, _LONGEST_GAP)
            blocker.seen_at = now
        else:
            context = task.context if isinstance(task, _Task) else contextvars.Context()
            self._blocker = blocker = Blocker(task, context, now)
            self._loop.call_soon_threadsafe(setattr, self, "_blocker", None)
        return blocker

    def blocking_line(self) -> str:
        return running_code.line_of_coroutine(self._thread_id) or "a callback"

    def _run(self, call_back: Callable[..., object]) -> None:
        self._thread_id = greenlets.real_thread_id()
        try:
            loop = asyncio.new_event_loop()
        except OSError as error:  # Out of descriptors.
            call_back(self._started.set_exception, error)
            return
        loop.set_default_executor(greenlets.real_threads(None))
        loop.set_task_factory(self._make_task)
        for method in ("call_at", "call_later"):  # asyncio has no hook for timers.
            setattr(loop, method, partial(_set_timer, getattr(loop, method)))
        loop.set_exception_handler(_log_unhandled)
        asyncio.set_event_loop(loop)
        call_back(self._started.set_result, loop)
        while True:  # A job may call `loop.stop()`.
            with suppress(SystemExit, KeyboardInterrupt):  # Its task has got the exception too.
                loop.run_forever()

    def _make_task(self, loop: Any, coroutine: Any, /, **options: Any) -> _Task:
        if options.get("context") is None:
            options["context"] = contextvars.copy_context()
        task = _Task(coroutine, loop=loop, **options)
        task.context = options["context"]
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if (tasks := task.context.get(started_tasks)) is not None:
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task


_loops: dict[int, SharedLoop] = {}
"""By process, since a fork does not inherit the thread."""
_starting: dict[int, threading.Lock] = {}
_database_threads: weakref.WeakKeyDictionary[object, Callable[..., object]] = (
    weakref.WeakKeyDictionary()
)


def get() -> SharedLoop:
    """This process's loop, which starts on first use."""
    if (loop := if_started()) is None:
        with _starting.setdefault(os.getpid(), threading.Lock()):
            loop = _loops[os.getpid()] = if_started() or SharedLoop()
    return loop


def if_started() -> SharedLoop | None:
    return _loops.get(os.getpid()) if _loops else None


def is_current() -> bool:
    """Whether the caller is on the shared loop, and would hold it up by waiting."""
    return bool((loop := if_started()) and loop.is_current)


def outside_a_loop(function: Callable[..., T], *args: Any) -> T:
    """Call what may start a loop of its own, which takes another thread if this one has a loop."""
    if _running_loop() is None:
        return function(*args)
    with greenlets.real_threads(1) as pool:
        return _result_of(pool.submit(contextvars.copy_context().run, function, *args))


async def off_the_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, on threads that the app's own slow calls cannot use up."""
    loop = asyncio.get_running_loop()
    if greenlets.are_threads():  # gevent's locks can lose a wake-up between real threads.
        start = get().call_on_starter if is_current() else greenlets.threadsafe_caller()
    elif loop in _database_threads:
        start = _database_threads[loop]
    else:
        start = _database_threads[loop] = greenlets.real_threads(_DATABASE_THREADS).submit
    done: asyncio.Future[T] = loop.create_future()
    start(_call_for, done, partial(contextvars.copy_context().run, function, *args, **kwargs))
    return await done


def current_task() -> "asyncio.Task[Any] | None":
    return asyncio.current_task() if _running_loop() else None


def _set_timer(
    method: Callable[..., T],
    when: float,
    callback: Callable[..., object],
    *args: Any,
    **options: Any,
) -> T:
    listener = on_timeout.get()
    if not listener or getattr(callback, "__module__", None) not in _MODULES_WITH_TIMEOUTS:
        return method(when, callback, *args, **options)

    def expire(began: float) -> None:
        listener(began)
        callback(*args)

    return method(when, expire, clock.monotonic(), **options)


def _log_unhandled(loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
    """Log an error that nobody has read as part of the run that it belongs to, or of no run.

    asyncio reports it when its future is garbage collected, which can be in the middle of another
    run. That run would store the error, and with its own masks.
    """
    context, task = contextvars.Context(), report.get("future")
    if isinstance(task, _Task):
        context = task.context.copy()
        report = {**report, "future": task.get_name()}  # Its `repr` repeats the text of the error.
    elif error := report.get("exception"):
        # It may be from a sensitive run, so its text and a callback's arguments are left out.
        report = {"message": f"{report['message'].partition('(')[0]}\n{where_raised(error)}"}
    context.run(loop.default_exception_handler, report)


def _call_for(done: "asyncio.Future[T]", call: Callable[[], T]) -> None:
    try:
        done.get_loop().call_soon_threadsafe(_settle, done.set_result, call())
    except BaseException as error:  # noqa: BLE001  The future passes it on.
        done.get_loop().call_soon_threadsafe(_settle, done.set_exception, error)


def _settle(set_outcome: Callable[[Any], None], outcome: object) -> None:
    with suppress(futures.InvalidStateError, asyncio.InvalidStateError):  # Nobody waits any more.
        set_outcome(outcome)


def _result_of(future: futures.Future[T]) -> T:
    while not futures.wait([future], 60).done:  # gevent calls a wait with no end a deadlock.
        pass
    return future.result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
