"""`current_run.step`: a call whose result is stored, so that a later attempt does not repeat it."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from flask_jobs import clock
from flask_jobs.execution import tracing, uncommitted
from flask_jobs.execution.claim import Claim, current_branch
from flask_jobs.execution.journal import Journal, inside_step
from flask_jobs.model import masks
from flask_jobs.model.annotations import result_of
from flask_jobs.model.errors import Fail, Retry, Snooze, StepFailed
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.text import describe_error
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.store import steps


def run(journal: Journal, name: str, function: Callable[..., Any], call: Callable[[], Any]) -> Any:
    step = _Step(journal, name, function, current_branch())
    if step.is_done:
        return step.replay()
    with step.executing():
        try:
            result = call()
        except Exception as error:  # noqa: BLE001  It is stored, and raised again.
            step.fail(error)
        if inspect.iscoroutine(result):
            result.close()
            journal.refuse(f"The function of the step {name!r} is async. Use await step_async.")
        return step.store_result(result)


async def run_async(
    journal: Journal, name: str, function: Callable[..., Any], call: Callable[[], Any]
) -> Any:
    step = await off_the_loop(_Step, journal, name, function, current_branch())
    if step.is_done:
        return await off_the_loop(step.replay)
    with step.executing():
        if inspect.iscoroutinefunction(function):
            result = await _or_fail(step, call)
        else:
            returned = await _on_a_thread(step, journal.claim, call)
            if not inspect.isawaitable(returned):
                return returned
            result = await _or_fail(step, lambda: returned)
        return await _not_cut_short(off_the_loop(step.store_result, result))


async def _on_a_thread(step: "_Step", claim: Claim, call: Callable[[], Any]) -> Any:
    """Call a plain function and store its result, unless that has yet to be awaited."""

    def unless_stopped() -> Any:  # It may have had to wait for a thread.
        claim.raise_if_stopped()
        return call()

    async def call_and_store() -> Any:
        result = await _or_fail(step, lambda: asyncio.to_thread(unless_stopped))
        if inspect.isawaitable(result):
            return result
        return await off_the_loop(step.store_result, result)

    # If the job gives up on the step itself, as by `asyncio.timeout`, it goes on without a result.
    return await _not_cut_short(call_and_store(), when=lambda: claim.stopped_as is not None)


async def _or_fail(step: "_Step", start: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await start()
    except Exception as error:  # noqa: BLE001  It is stored, and raised again.
        await off_the_loop(step.fail, error)


async def _not_cut_short(work: Awaitable[Any], when: Callable[[], bool] = lambda: True) -> Any:
    """A thread cannot be cancelled, so a cancellation waits until its work is done and stored."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        if not when():
            task.cancel()
        with suppress(asyncio.CancelledError, Exception):
            await asyncio.shield(task)
        raise


async def awaited(function: Callable[..., Any], call: Callable[[], Any]) -> Any:
    """A plain function gets a thread, since it would block the loop."""
    result = call() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(call)
    return await result if inspect.isawaitable(result) else result


class _Step:
    """One step, from when the job reaches it. Its methods may wait for the database."""

    def __init__(
        self, journal: Journal, name: str, function: Callable[..., Any], branch: object
    ) -> None:
        if not callable(function):
            journal.refuse(f"The step {name!r} needs a function, as in step(name, send, user_id).")
        self._journal = journal
        self._branch = branch
        self._is_nested = inside_step.get() is not None
        self._record, _ = journal.reach(Kind.STEP, name, branch)
        self._annotation = result_of(function)
        self._what = f"the result of the step {self._record.name!r}"
        self._began = clock.monotonic()
        self.is_done = self._record.state in (StepState.SUCCEEDED, StepState.CAUGHT)

    def replay(self) -> Any:
        record = self._record
        if record.state == StepState.CAUGHT:
            raise self._journal.blame(record, StepFailed(record.name, record.error or ""))
        return self._annotation.decode(self._journal.result_of(record), self._what)

    @contextmanager
    def executing(self) -> Iterator[None]:
        token = inside_step.set(self._record.name)
        self._journal.executing.add(self._record.number)
        try:
            self._journal.raise_if_over()
            with tracing.step(self._journal.claim, self._record.name):
                yield
        finally:
            self._journal.executing.discard(self._record.number)
            inside_step.reset(token)

    def store_result(self, result: Any) -> Any:
        """Returns it as a replay would."""
        journal = self._journal
        journal.returned.add(self._record.number)
        # The writes may be those of a step beside this one, which has yet to commit them.
        while (
            not self._is_nested
            and journal.executing - journal.returned
            and uncommitted.has_writes()
        ):
            journal.claim.sleep(0.01)
        journal.require_commit(Kind.STEP, self._record.name)
        try:
            encoded = self._annotation.encode(result, self._what)
            result = self._annotation.decode(encoded, self._what)
        except Exception as error:  # noqa: BLE001  A model's own validators may raise anything.
            journal.refuse(str(error))
        masks.learn(journal.claim.masker, self._record.name, encoded)
        journal.complete(functools.partial(self._finished, StepState.SUCCEEDED, result=encoded))
        journal.claim.raise_if_stopped()
        return result

    def fail(self, error: Exception) -> NoReturn:
        if isinstance(error, Snooze):
            raise error
        summary, _ = describe_error(error, self._journal.claim.masker)
        self._record = self._record._replace(error=summary)
        self._journal.write(lambda db: steps.save(db, self._finished(StepState.FAILED, db.now)))
        if isinstance(error, Retry | Fail):
            raise error
        self._journal.note_failure(self._record, self._branch)
        raise self._journal.blame(self._record, StepFailed(self._record.name, summary)) from error

    def _finished(self, state: StepState, now: float, result: str | None = None) -> StepRecord:
        self._record = self._record.finished(state, now, result)._replace(
            started_at=now - (clock.monotonic() - self._began),
            error=self._record.error if state is StepState.FAILED else None,
        )
        return self._record
