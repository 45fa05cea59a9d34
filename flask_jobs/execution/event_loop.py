"""The executor for `async def` jobs: a task on the shared loop. A stop raises at an `await`."""

import asyncio
import contextvars
import functools
import sys
import sysconfig
import types
import weakref
from collections.abc import Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flask_jobs import shared_loop
from flask_jobs.client.run import Run
from flask_jobs.compat import loaded
from flask_jobs.execution import attempt, tracing
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.execution.workflows import journal
from flask_jobs.model.errors import Cancelled, Fail
from flask_jobs.model.runs import Outcome

if TYPE_CHECKING:
    from sqlalchemy.orm import Session, SessionTransaction, scoped_session

T = TypeVar("T")


def start(claim: Claim) -> Future[Outcome]:
    """Begin the attempt, in a context of its own."""
    return shared_loop.get().submit(_attempt(claim), contextvars.Context())


def finish(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    """For a job on a thread: have the loop run a coroutine, and wait for its result."""
    return shared_loop.get().run(_supervise(_with_its_tasks(coroutine, claim), claim))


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

    _watch_sessions()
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
            return await _with_its_tasks(attempt.call(claim), claim)
        finally:
            attempt.exit_if_forked(claim)
    return None  # A wrapper has swallowed the job's exception.


async def _supervise(coroutine: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    _watch_sessions()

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


# The tasks that an async job has left unfinished when it ends.
#
# A task that runs the app's own code is cancelled, as it would be by `asyncio.run`. One that runs a
# library's code goes on: a pool that jobs share starts its tasks in whichever run uses it first,
# and without them it would serve no later run.


async def _with_its_tasks(job: Coroutine[Any, Any, Any], claim: Claim) -> Any:
    tasks: set[asyncio.Task[Any]] = set()
    shared_loop.started_tasks.set(tasks)
    shared_loop.on_timeout.set(functools.partial(journal.note_timeout, claim))
    try:
        return await job
    finally:
        steps = journal.find(claim)
        while steps and (steps.executing or not steps.sequencer.is_empty) and not claim.stopped_as:
            await asyncio.sleep(0.01)  # A step beside the one that failed or waits is stored first.
        # Cancelling a task that has just failed would keep asyncio from reporting its error.
        if ending := [task for task in tasks if not task.done() and _end(task, claim)]:
            await asyncio.wait(ending)


def _end(task: asyncio.Task[Any], claim: Claim) -> bool:
    """Cancel the task if it is the app's. Returns whether the run is to wait for it."""
    code = getattr(task.get_coro(), "cr_code", None)
    if code is None:  # Compiled code, or an awaitable that is not a function.
        return False
    file = Path(code.co_filename)
    if _is_in_package_of(__name__, file):  # A step, a wait or a receiver, which ends by itself.
        return True
    # The app may itself be installed, among the libraries.
    if _is_in_package_of(claim.job.target.__module__ or "", file) or not _is_installed(file):
        task.cancel()
        return True
    return False


def _is_in_package_of(module: str, file: Path) -> bool:
    top = sys.modules.get(module.partition(".")[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
    return any(place and file.is_relative_to(place) for place in places)


@functools.cache
def _is_installed(file: Path) -> bool:
    """Whether it is part of Python, or in a folder that packages have been installed into."""
    folders = (Path(entry) for entry in sys.path if file.is_relative_to(entry))
    return file.is_relative_to(sysconfig.get_path("stdlib")) or any(
        any(folder.glob("*.dist-info")) for folder in folders
    )


# Refuses, on the event loop, a SQLAlchemy `scoped_session` that goes by the thread.
#
# All async runs are on one thread, so it would give them the same session. One run could then
# commit or throw away what another has written.

_by_thread: "weakref.WeakSet[scoped_session[Any]]" = weakref.WeakSet()
_searched_for: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()
"""For each app's client, the names of the jobs that have used a session on the loop."""


def _watch_sessions() -> None:
    """Call this before a job's code runs on the loop."""
    if session_class := loaded.attribute("sqlalchemy.orm", "Session"):
        _listen(session_class)


@functools.cache
def _listen(session_class: "type[Session]") -> None:
    from sqlalchemy import event

    event.listen(session_class, "after_transaction_create", _refuse_if_shared)


def _refuse_if_shared(session: "Session", transaction: "SessionTransaction") -> None:
    claim = current_claim.get()
    # An isolated job has its process's loop to itself.
    if not shared_loop.is_current() or (claim and claim.job.options.isolated):
        return
    _search_once_for_each_job(claim)
    if any(scoped.registry.has() and scoped() is session for scoped in _by_thread):
        transaction.close()  # So that the session's next use begins another, and is refused too.
        raise Fail(
            "Async jobs and receivers cannot use a scoped_session that goes by the thread, since "
            "they would all share one session. Give it a scopefunc that goes by the app context, "
            "open a session in the job, or make the job a plain def."
        )


def _search_once_for_each_job(claim: Claim | None) -> None:
    """A session does not know its scope. The search is slow, but a job may import another scope."""
    from sqlalchemy.orm import scoped_session
    from sqlalchemy.util import ThreadLocalRegistry

    owner, name = (claim.client, claim.job.name) if claim else (shared_loop.get(), "")
    if name not in (names := _searched_for.setdefault(owner, set())):
        names.add(name)
        for scoped in loaded.instances_of(scoped_session):
            if isinstance(getattr(scoped, "registry", None), ThreadLocalRegistry):
                _by_thread.add(scoped)
