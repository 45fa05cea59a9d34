"""Runs an `async def` job on its own loop, where a stop raises `Cancelled` at an `await`."""

import asyncio
import contextvars
import importlib
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from flask_jobs.execution import greenlets
from flask_jobs.execution.claim import Claim
from flask_jobs.model.errors import Cancelled


def run_coroutine(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    main = _supervise(coroutine, claim)
    if greenlets.are_threads():
        # Greenlets share one real thread, and a real thread can run only one loop.
        # The hub's own pool is small, and requests need it to look up host names.
        pool = importlib.import_module("gevent.threadpool").ThreadPool(1)
        try:
            return pool.apply(contextvars.copy_context().run, (_run_quietly, main))()
        finally:
            pool.kill()
    return asyncio.run(main)


def _run_quietly(main: Coroutine[Any, Any, Any]) -> Callable[[], Any]:
    """Returns a function that gives the result or raises the error, which gevent would print."""
    future = Future[Any]()
    try:
        future.set_result(asyncio.run(main))
    except BaseException as error:  # noqa: BLE001  It is raised again in the attempt's greenlet.
        future.set_exception(error)
    return future.result


async def _supervise(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    has_seen_cancelled = False

    def note_cancelled() -> None:
        nonlocal has_seen_cancelled
        with suppress(RuntimeError):  # It is raised on a thread that has no loop.
            has_seen_cancelled |= asyncio.current_task() is task

    def cancel() -> None:
        # If a `current_run` call has raised it first, what the job awaits now is its clean-up.
        with suppress(RuntimeError):  # The loop has just closed.
            loop.call_soon_threadsafe(lambda: has_seen_cancelled or task.cancel())

    claim.on_stop, claim.on_cancelled = cancel, note_cancelled
    try:
        claim.raise_if_stopped()
        return await _with_our_exception(coroutine, claim)
    finally:
        claim.on_stop = None
        coroutine.close()


@types.coroutine
def _with_our_exception(
    coroutine: Coroutine[Any, Any, Any], claim: Claim
) -> Generator[Any, None, Any]:
    """Await `coroutine`, turning the `CancelledError` that a stop causes into `Cancelled`."""
    thrown: BaseException | None = None
    while True:
        try:
            waiting_for = coroutine.throw(thrown) if thrown else coroutine.send(None)
        except StopIteration as stop:
            return stop.value
        try:
            thrown = None
            yield waiting_for
        except asyncio.CancelledError as error:
            try:
                claim.raise_if_stopped()
                thrown = error
            except Cancelled as cancelled:
                thrown = cancelled
        except GeneratorExit:
            raise
        except BaseException as error:  # noqa: BLE001  An awaited future failed: pass that on.
            if isinstance(error, Cancelled) and claim.on_cancelled:
                claim.on_cancelled()
            thrown = error
