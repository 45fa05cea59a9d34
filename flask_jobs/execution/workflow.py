"""The methods of `current_run` for steps, waits and children."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

from flask_jobs.client.job import Prepared
from flask_jobs.execution import children, job_threads, journal, steps, waits
from flask_jobs.execution.children import Gathered
from flask_jobs.execution.claim import current_branch, current_claim
from flask_jobs.execution.journal import Journal, Waiting, inside_step
from flask_jobs.model import masks
from flask_jobs.model.errors import JobsError
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.timing import Duration

P = ParamSpec("P")
R = TypeVar("R")


class Workflow:
    """A later attempt runs the job from the top. Each call that had finished returns the same."""

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function and store its result, or raise `StepFailed`. Outside a run, call it."""
        if (claim := job_threads.claim_for("step")) is None:
            return function(*args, **kwargs)
        masks.learn_keywords(claim.masker, kwargs)
        result: R = steps.run(journal.of(claim), name, function, lambda: function(*args, **kwargs))
        return result

    def wait(self, name: str, until: Duration | datetime) -> None:
        """Wait for a duration, or until a moment, without holding a thread."""
        waits.wait(_journal("wait"), current_branch(), name, until)

    def wait_for(self, topic: str, timeout: Duration | datetime | None = None) -> Any:
        """The value of the oldest unread `run.notify(topic)`, or `TimeoutError`."""
        return waits.wait_for(_journal("wait_for"), current_branch(), topic, timeout)

    def gather(self, name: str, calls: Iterable[Prepared[R]]) -> Gathered[R]:
        """Enqueue the calls as children, and wait until all have ended, however they end."""
        return children.gather(_journal("gather"), current_branch(), name, calls)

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
            return await steps.awaited(function, call)
        masks.learn_keywords(claim.masker, kwargs)
        run_journal = journal.of(claim)
        return await _sparing_other_steps(
            run_journal, steps.run_async(run_journal, name, function, call)
        )

    async def wait_async(self, name: str, until: Duration | datetime) -> None:
        await _wait_async("wait", waits.wait, name, until)

    async def wait_for_async(self, topic: str, timeout: Duration | datetime | None = None) -> Any:
        return await _wait_async("wait_for", waits.wait_for, topic, timeout)

    async def gather_async(self, name: str, calls: Iterable[Prepared[R]]) -> Gathered[R]:
        return await _wait_async("gather", children.gather, name, calls)


async def _wait_async(method: str, wait: Callable[..., R], *args: object) -> R:
    run_journal = _journal(method)
    return await _sparing_other_steps(
        run_journal, off_the_loop(wait, run_journal, current_branch(), *args)
    )


async def _sparing_other_steps(run_journal: Journal, work: Awaitable[R]) -> R:
    """A `TaskGroup` cancels all when one task raises, so a wait lets steps beside it finish."""
    try:
        return await work
    except Waiting:
        while run_journal.executing and not (inside_step.get() or run_journal.claim.stopped_as):
            await asyncio.sleep(0.01)
        raise


def _journal(method: str) -> Journal:
    if (claim := current_claim.get()) is None:
        raise JobsError(
            f"current_run.{method} needs a run. Enqueue the job instead of calling it, or in a "
            "test use job_tester. On a thread that the job has started, use current_run.carry."
        )
    return journal.of(claim)
