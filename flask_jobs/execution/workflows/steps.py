"""`current_run.step`: a call whose outcome is stored, so that no later attempt repeats it."""

import asyncio
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution import retries, tracing, uncommitted
from flask_jobs.execution.claim import RunningStep, current_step
from flask_jobs.execution.workflows.journal import Journal, RetryingStep, Waiting
from flask_jobs.model import masks
from flask_jobs.model.errors import Cancelled, InvalidArguments, Snooze
from flask_jobs.model.options import Option
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.values import validators
from flask_jobs.model.values.annotations import Annotation, result_of
from flask_jobs.model.values.text import describe_error
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.store import claims, steps
from flask_jobs.timing import format_duration

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class StepOptions:
    """What `current_run.using` was given. None leaves the first two to the run."""

    attempts: Annotated[int | None, Option(validators.whole_number(1))] = None
    retry_in: Annotated[tuple[timedelta, ...] | None, Option(validators.durations)] = None
    timeout: Annotated[timedelta | None, Option(validators.positive_duration)] = None
    returns: Annotated[Any, Option(Annotation)] = None
    session: Annotated[Any, Option(lambda session: session)] = None


def key_of(step: StepRecord) -> str:
    return f"{step.run}-{step.round}-{hashlib.sha256(step.name.encode()).hexdigest()[:16]}"


def save_checkpoint(journal: Journal, step: RunningStep, checkpoint: str) -> None:
    def save(db: Transaction) -> StepRecord:
        began, state = step.record.started_at or db.now, StepState.RUNNING.value
        record = step.record._replace(state=state, started_at=began, checkpoint=checkpoint)
        steps.save(db, record)
        claims.note_movement(db, journal.claim.run)
        return record

    if step.has_session:
        journal.refuse(
            f"The step {step.record.name!r} has session=, so its writes may yet be rolled back, "
            "and a checkpoint would skip them. Make a step for each part of the work."
        )
    step.record = journal.write(save)
    journal.claim.moved_at = clock.monotonic()
    journal.claim.raise_if_stopped()


async def awaited(function: Callable[..., Any], call: Callable[[], Any]) -> Any:
    """A plain function gets a thread, since it would block the loop."""
    result = call() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(call)
    return await result if inspect.isawaitable(result) else result


class Step:
    """One step, from when the job reaches it."""

    def __init__(
        self, journal: Journal, name: str, function: Callable[..., Any], options: StepOptions
    ) -> None:
        if not callable(function):
            journal.refuse(f"The step {name!r} needs a function, as in step(name, send, user_id).")
        self.record = journal.reach(Kind.STEP, name)
        self._journal = journal
        self._function = function
        self._options = options
        self._annotation: Annotation = options.returns or result_of(function)
        self._what = f"the result of the step {self.record.name!r}"
        self._began_at = 0.0
        """When this try began, by the database's clock."""
        self._running = RunningStep(self.record)
        self._value: list[Any] = []
        """Its result as a replay would have it, once that has been worked out."""

    def finish(self, call: Callable[[], Any]) -> StepRecord:
        """Call the function, unless the step has a final outcome. Returns it with one."""
        if self.record.finished_at:
            return self._journal.in_full(self.record)
        try:
            self._begin()
            result = self._work(call)
        except Exception as error:  # noqa: BLE001  It is stored.
            return self._store_failure(error)
        else:
            return self._store_result(result)
        finally:
            self._journal.executing.discard(self.record.number)

    async def finish_async(self, call: Callable[[], Any]) -> StepRecord:
        """Like `finish`. A stop cancels an async function, and waits for a thread."""
        if self.record.finished_at:
            return await off_the_loop(self._journal.in_full, self.record)
        try:
            self._begin()
            if inspect.iscoroutinefunction(self._function):
                result = call()
            else:
                result = await to_its_end(asyncio.to_thread(self._call, call))
            if inspect.isawaitable(result):
                result = await self._await(result)
        except Exception as error:  # noqa: BLE001  It is stored.
            return await to_its_end(off_the_loop(self._store_failure, error))
        else:
            return await to_its_end(off_the_loop(lambda: self._store_result(self._accept(result))))
        finally:
            self._journal.executing.discard(self.record.number)

    def value(self, finished: StepRecord) -> Any:
        """What the job gets, or `StepFailed`."""
        self._journal.claim.raise_if_stopped()
        result = self._journal.give(finished)
        try:
            return self._value[0] if self._value else self._annotation.decode(result, self._what)
        except InvalidArguments as error:  # If the job caught it, it would take another path.
            self._journal.refuse(str(error))

    def _begin(self) -> None:
        self._journal.executing.add(self.record.number)
        self._journal.raise_if_over()
        self._began_at = self._journal.claim.now()
        self._journal.claim.reports.begun[self.record.number] = self.record, self._began_at

    def _work(self, call: Callable[[], Any]) -> str | None:
        """Call the function. Returns its result, encoded."""
        return self._accept(self._call(call))

    def _call(self, call: Callable[[], Any]) -> Any:
        self._journal.claim.raise_if_stopped()  # It may have had to wait for a thread.
        with self._inside():
            return call()

    async def _await(self, awaitable: Any) -> Any:
        timeout = self._options.timeout
        with self._inside():
            limit = asyncio.timeout(timeout.total_seconds() if timeout else None)
            try:
                async with limit:
                    return await awaitable
            except TimeoutError:
                if limit.expired():
                    raise self._timed_out() from None
                raise

    @contextmanager
    def _inside(self) -> Iterator[None]:
        claim, running, timeout = self._journal.claim, self._running, self._options.timeout
        token = current_step.set(running)
        if timeout:
            running.deadline = deadline = clock.monotonic() + timeout.total_seconds()
            claim.step_deadlines.append(deadline)
            claim.on_change()
        try:
            with tracing.step(claim, self.record.name):
                try:
                    yield
                except Cancelled:
                    if claim.stopped_as or clock.monotonic() < running.deadline:
                        raise
                    raise self._timed_out() from None
        finally:
            if timeout:
                claim.step_deadlines.remove(deadline)
                claim.on_change()
            current_step.reset(token)

    def _timed_out(self) -> TimeoutError:
        timeout = format_duration(self._options.timeout or timedelta())
        return TimeoutError(f"It timed out after {timeout}.")

    def _accept(self, result: Any) -> str | None:
        journal, step = self._journal, self.record
        journal.returned.add(step.number)
        # The writes may be those of a step beside this one, which has yet to commit them.
        while not step.inside and journal.executing - journal.returned and uncommitted.has_writes():
            journal.claim.sleep(0.01)
        journal.require_commit(Kind.STEP, step.name)
        return self._encode(result)

    def _encode(self, result: Any) -> str | None:
        journal = self._journal
        if inspect.iscoroutine(result):
            result.close()
            journal.refuse(
                f"The function of the step {self.record.name!r} is async. Use await step_async."
            )
        try:
            encoded = self._annotation.encode(result, self._what)
            self._value.append(self._annotation.decode(encoded, self._what))
        except Exception as error:  # noqa: BLE001  A model's own validators may raise anything.
            journal.refuse(
                f"{error} If the function has no return annotation, give the type with "
                "current_run.using(returns=...)."
            )
        return encoded

    def _store_result(self, encoded: str | None) -> StepRecord:
        masks.learn(self._journal.claim.masker, self.record.name, encoded)
        cleared = {"error": None, "traceback": None, "checkpoint": None}
        return self._store(self.record, StepState.SUCCEEDED, result=encoded, **cleared)

    def _store_failure(self, error: Exception) -> StepRecord:
        if isinstance(error, Snooze):  # The job must no more catch it than an error.
            self._journal.unwind(Waiting(self.record, error.after.total_seconds()))
        journal, options, tries = self._journal, self._options, self.record.tries + 1
        summary, traceback = describe_error(error, journal.claim.masker)
        retry_in = retries.seconds_to_retry(
            journal.claim, error, tries, options.attempts, options.retry_in
        )
        state = StepState.FAILED if retry_in is None else StepState.RETRYING
        record = self._running.record
        step = self._store(record, state, tries=tries, error=summary, traceback=traceback)
        if retry_in is not None:
            journal.unwind(RetryingStep(step, error, retry_in))
        journal.causes[step.name] = error
        return step

    def _store(self, step: StepRecord, state: StepState, **outcome: Any) -> StepRecord:
        journal, claim = self._journal, self._journal.claim
        claim.reports.begun.pop(step.number, None)
        ended = journal.positioned(
            step,
            state=state.value,
            started_at=self._began_at,
            finished_at=None if state is StepState.RETRYING else claim.now(),
            **outcome,
        )
        return journal.save(ended)


async def to_its_end(on_a_thread: Awaitable[T]) -> T:
    """A thread cannot be cancelled. The job learns of a stop once the step is stored."""
    task = asyncio.ensure_future(on_a_thread)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
