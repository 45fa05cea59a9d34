"""The methods of `current_run` for steps, waits and children."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NoReturn, ParamSpec, TypedDict, TypeVar, Unpack, overload

from flask_jobs.client.enqueuing import check_call
from flask_jobs.client.job import Prepared
from flask_jobs.execution import event_loop, job_threads
from flask_jobs.execution.claim import current_claim, current_step
from flask_jobs.execution.workflows import children, journal, steps, waits
from flask_jobs.execution.workflows.children import Gathered
from flask_jobs.execution.workflows.journal import Journal, StartingOver, Unwinding
from flask_jobs.execution.workflows.sequencer import react
from flask_jobs.execution.workflows.steps import Step, StepOptions
from flask_jobs.model import masks
from flask_jobs.model.errors import JobsError
from flask_jobs.model.options import options_of
from flask_jobs.model.steps import Kind, StepRecord
from flask_jobs.model.values import codec, validators
from flask_jobs.model.values.parameters import split_shape, with_hosts
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.timing import Duration

P = ParamSpec("P")
R = TypeVar("R")

_STEP_OPTIONS = options_of(StepOptions)
_NO_OPTIONS = StepOptions()


class StepKeywords(TypedDict, total=False):
    attempts: int | None
    retry_in: Duration | Sequence[Duration] | None
    timeout: Duration | None
    returns: Any
    """The type of the result, for a function with no annotation, such as a lambda or a mock."""
    session: Any
    """The function writes through it, and the step commits those writes exactly once."""


class Steps:
    """Makes steps, with the options of `using`."""

    def __init__(self, options: StepOptions = _NO_OPTIONS) -> None:
        self._options = options

    def using(self, **options: Unpack[StepKeywords]) -> "Steps":
        """Options for the `step` or `step_async` that follows."""
        return Steps(replace(self._options, **validators.parse_fields(options, _STEP_OPTIONS)))

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function and store its result, or raise `StepFailed`. Outside a run, call it."""
        if (claim := job_threads.claim_for("step")) is None:
            with self._outside_a_run():
                return function(*args, **kwargs)
        masks.learn_keywords(claim.masker, kwargs)
        step = self._reach(journal.of(claim), name, function)
        result: R = step.value(step.finish(lambda: function(*args, **kwargs)))
        return result

    @overload
    async def step_async(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def step_async(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def step_async(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        if (claim := current_claim.get()) is None:
            with self._outside_a_run():
                return await steps.awaited(function, call)
        masks.learn_keywords(claim.masker, kwargs)
        step = self._reach(run_journal := journal.of(claim), name, function)
        return step.value(await _in_order(run_journal, step.record, step.finish_async(call)))

    def _reach(self, run_journal: Journal, name: str, function: Callable[..., Any]) -> Step:
        if self._options.session is None:
            return Step(run_journal, name, function, self._options)
        from flask_jobs.execution.workflows import session_steps  # Loads SQLAlchemy.

        return session_steps.SessionStep(run_journal, name, function, self._options)

    def _outside_a_run(self) -> AbstractContextManager[None]:
        if self._options.session is None:
            return nullcontext()
        from flask_jobs.execution.workflows import session_steps  # Loads SQLAlchemy.

        return session_steps.committing(self._options.session)


class Workflow(Steps):
    """A later attempt runs the job from the top. Each call that had finished returns the same."""

    def wait(self, name: str, until: Duration | datetime) -> None:
        """Wait for a duration, or until a moment, without holding a thread."""
        run_journal, step = _reach(Kind.WAIT, name)
        run_journal.give(waits.finish(run_journal, step, until))

    def wait_for(self, topic: str, timeout: Duration | datetime | None = None) -> Any:
        """The value of the oldest unread `run.notify(topic)`, or `TimeoutError`."""
        run_journal, step = _reach(Kind.WAIT_FOR, topic)
        return codec.decode(run_journal.give(waits.finish(run_journal, step, timeout)))

    def gather(self, name: str, calls: Iterable[Prepared[R]]) -> Gathered[R]:
        """Enqueue the calls as children, and wait until all have ended, however they end."""
        run_journal, step = _reach(Kind.GATHER, name)
        return Gathered(run_journal, children.finish(run_journal, step, calls))

    def start_over(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Begin the run again with these arguments, and with no steps, attempts or checkpoint."""
        run_journal = _journal("start_over")
        run_journal.raise_if_over()
        if step := current_step.get():
            run_journal.refuse(f"start_over is inside the step {step.record.name!r}. Move it out.")
        run_journal.require_commit("call", "start_over")
        run_journal.require_same_path()
        claim = run_journal.claim
        call = check_call(claim.job, args, kwargs)
        shape = with_hosts(call.shape, split_shape(claim.run.shape).hosts)
        run_journal.unwind(StartingOver(shape, call.arguments))

    async def wait_async(self, name: str, until: Duration | datetime) -> None:
        run_journal, step = _reach(Kind.WAIT, name)
        work = off_the_loop(waits.finish, run_journal, step, until)
        run_journal.give(await _in_order(run_journal, step, work))

    async def wait_for_async(self, topic: str, timeout: Duration | datetime | None = None) -> Any:
        run_journal, step = _reach(Kind.WAIT_FOR, topic)
        work = off_the_loop(waits.finish, run_journal, step, timeout)
        return codec.decode(run_journal.give(await _in_order(run_journal, step, work)))

    async def gather_async(self, name: str, calls: Iterable[Prepared[R]]) -> Gathered[R]:
        run_journal, step = _reach(Kind.GATHER, name)
        work = off_the_loop(children.finish, run_journal, step, calls)
        return Gathered(run_journal, await _in_order(run_journal, step, work))


async def _in_order(
    run_journal: Journal, step: StepRecord, work: Coroutine[Any, Any, StepRecord]
) -> StepRecord:
    """Let `work` store the step, whatever happens beside it, and wait until its outcome is next."""
    if step.inside:  # A replay does not come here, so the outer step may race or cancel it.
        return await work
    claim = run_journal.claim
    with run_journal.sequencer.awaiting(step) as call:
        task = asyncio.ensure_future(event_loop.with_our_exception(work, claim))
        try:
            finished = await asyncio.shield(task)
        except asyncio.CancelledError:
            await _let_finish(task, run_journal)
            raise
        except Unwinding:
            # The job first gets the outcomes of the steps beside it. It may then cancel this one,
            # as the loser of a race. And a `TaskGroup` would cancel theirs.
            call.is_unwinding = True
            while not (run_journal.sequencer.are_all_unwinding or claim.stopped_as):
                await asyncio.sleep(0.01)
            await react()
            run_journal.sequencer.excuse_all()
            raise
        await run_journal.sequencer.wait_until_next(call, finished)
    return finished


async def _let_finish(task: "asyncio.Future[StepRecord]", run_journal: Journal) -> None:
    """Only a stop of the whole run cuts it short."""
    is_told = False
    while not task.done():
        if run_journal.claim.stopped_as and not is_told:
            is_told = task.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    if not task.cancelled():
        task.exception()  # The journal knows of any that matters, so asyncio need not report it.


def _reach(kind: Kind, name: str) -> tuple[Journal, StepRecord]:
    run_journal = _journal(kind)
    return run_journal, run_journal.reach(kind, name)


def _journal(method: str) -> Journal:
    if (claim := current_claim.get()) is None:
        raise JobsError(
            f"current_run.{method} needs a run. Enqueue the job instead of calling it, or in a "
            "test use job_tester. On a thread that the job has started, use current_run.carry."
        )
    return journal.of(claim)
