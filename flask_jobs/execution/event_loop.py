"""The executor for `async def` jobs: a task on the shared loop. A stop raises at an `await`."""

import asyncio
import contextvars
import types
from collections.abc import Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from typing import Any, TypeVar

from flask_jobs import shared_loop
from flask_jobs.client.run import Run
from flask_jobs.execution import attempt, job_tasks, task_sessions, tracing
from flask_jobs.execution.claim import Claim
from flask_jobs.model.errors import Cancelled
from flask_jobs.model.runs import Outcome

T = TypeVar("T")


def start(claim: Claim) -> Future[Outcome]:
    """Begin the attempt, in a context of its own."""
    return shared_loop.get().submit(_attempt(claim), contextvars.Context())


def finish(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    """For a job on a thread: have the loop run a coroutine, and wait for its result."""
    return shared_loop.get().run(_supervise(job_tasks.to_the_end(coroutine, claim), claim))


@contextmanager
def held_open(manager: AbstractAsyncContextManager[Any]) -> Iterator[None]:
    """For a job on a thread: have one task enter an async wrapper now, and leave it afterwards."""

    async def hold(entered: asyncio.Future[Any], left: asyncio.Future[Any]) -> BaseException | None:
        try:
            async with manager:
                entered.set_result(contextvars.copy_context())
                if error := await left:
                    raise error
        except BaseException as error:  # noqa: BLE001  It is raised on the job's thread.
            return error
        return None

    async def enter() -> tuple[asyncio.Future[Any], ...]:
        entered, left = asyncio.Future[Any](), asyncio.Future[Any]()
        holding = asyncio.create_task(hold(entered, left))
        await asyncio.wait([entered, holding], return_when=asyncio.FIRST_COMPLETED)
        return entered, left, holding

    async def leave(error: BaseException | None) -> Any:
        if not left.done():
            left.set_result(error)
        return await holding

    task_sessions.watch()
    loop, raised = shared_loop.get(), None
    entered, left, holding = loop.run(enter())
    if entered.done():
        for variable, value in entered.result().items():
            variable.set(value)
        try:
            yield
        except BaseException as error:  # noqa: BLE001  The wrapper passes it on, or swallows it.
            raised = error
    if raised := loop.run(leave(raised)):
        raise raised


async def _attempt(claim: Claim) -> Outcome:
    with tracing.attempt(claim) as span:
        return tracing.end(span, await _outcome(claim))


async def _outcome(claim: Claim) -> Outcome:
    try:
        if attempt.has_reading_to_do(claim):
            await shared_loop.off_the_loop(attempt.read, claim)
        with attempt.begin(claim):
            result = await _supervise(_call_in_wrappers(claim), claim)
        return attempt.succeeded(claim, result)
    except BaseException as error:  # noqa: BLE001  It becomes the attempt's outcome.
        return attempt.failed(claim, error)


async def _call_in_wrappers(claim: Claim) -> Any:
    async with AsyncExitStack() as stack:
        for wrapper in claim.client.catalog.wrappers:
            manager = wrapper(Run(claim.client, claim.run))
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        try:
            return await job_tasks.to_the_end(attempt.call(claim), claim)
        finally:
            attempt.exit_if_forked(claim)
    return None  # A wrapper has swallowed the job's exception.


async def _supervise(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    task_sessions.watch()

    has_seen_cancelled = False

    def note_cancelled() -> None:
        nonlocal has_seen_cancelled
        with suppress(RuntimeError):  # It is raised on a thread that has no loop.
            has_seen_cancelled |= asyncio.current_task() is task

    def cancel() -> None:
        # If a `current_run` call has raised it first, what the job awaits now is its clean-up.
        loop.call_soon_threadsafe(lambda: has_seen_cancelled or task.cancel())

    claim.on_stop, claim.on_cancelled = cancel, note_cancelled
    try:
        claim.raise_if_stopped()
        return await with_our_exception(coroutine, claim)
    finally:
        claim.on_stop = None
        coroutine.close()


async def with_our_exception(coroutine: Coroutine[Any, Any, T], claim: Claim) -> T:
    """Await `coroutine`, turning the `CancelledError` that a stop causes into `Cancelled`."""
    result: T = await _relay(coroutine, claim)
    return result


@types.coroutine
def _relay(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Generator[Any, None, Any]:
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
