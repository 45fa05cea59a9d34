"""Gives an async job the outcomes of its steps and waits one at a time, always in one order.

Each outcome is stored with a position. A job that takes whichever of two steps ends first then
takes the same one in every replay.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flask_jobs import clock, shared_loop
from flask_jobs.model.steps import StepRecord

_ROUNDS_TO_REACT = 10
"""Rounds of the event loop between two outcomes. `asyncio.wait` or a `TaskGroup` takes two or three
to pass one on, and the job may have nested them."""
_LOOK_AGAIN_IN = 0.001
_SLACK = 1.0
"""Seconds by which a replay may lag behind the first execution, as on a busier worker."""


async def react() -> None:
    """Let the job react to what it has just been given."""
    for _ in range(_ROUNDS_TO_REACT):
        await asyncio.sleep(0)


@dataclass(eq=False)
class Call:
    """A step or wait that a task of the job is awaiting."""

    step: StepRecord
    task: "asyncio.Task[object]"
    cancels_before: int
    released: "asyncio.Future[None] | None" = None
    is_unwinding: bool = False
    may_be_cancelled: bool = False

    @property
    def is_cancelled(self) -> bool:
        return self.task.cancelling() > self.cancels_before

    @property
    def awaits_outcome(self) -> bool:
        return not (self.is_unwinding or (self.released and self.released.done()))


class Sequencer:
    def __init__(self, stored: list[StepRecord], unreached: set[int], began: float) -> None:
        """The journal keeps `unreached` up to date. `began` is by `clock.monotonic()`."""
        self._began = began
        self._positions = {step.number: step.position for step in stored if step.finished_at}
        self._last_position = max((step.position or 0 for step in stored), default=0)
        self._unreached = unreached
        self._calls: set[Call] = set()
        self._last_call_ended = began
        self._given_up_on: str | None = None
        self._is_ending = False
        self._helpers: set[asyncio.Task[None]] = set()
        self._releaser: asyncio.Task[None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._calls

    @property
    def are_all_unwinding(self) -> bool:
        return all(call.is_unwinding for call in self._calls)

    @property
    def elapsed(self) -> float:
        return clock.monotonic() - self._began

    @property
    def is_alone(self) -> bool:
        """Whether the job is down to one task, so that no other can still come to a step."""
        started = shared_loop.started_tasks.get() or set()
        return all(task.done() for task in started.difference([self._releaser], self._helpers))

    def has_had_a_call_since(self, moment: float) -> bool:
        return bool(self._calls) or self._last_call_ended > moment

    def next_position(self, number: int) -> int:
        self._positions[number] = self._last_position = self._last_position + 1
        return self._last_position

    def note_failure(self) -> None:
        """A `TaskGroup` cancels its tasks at once when a step fails. A replay does the same."""

        async def end_allowance() -> None:
            await react()
            for call in calls:
                call.may_be_cancelled = call.is_cancelled

        calls = [call for call in self._calls.copy() if not call.is_cancelled]
        if calls and shared_loop.is_current():
            for call in calls:
                call.may_be_cancelled = True
            self._helpers.add(asyncio.create_task(end_allowance()))

    def excuse_all(self) -> None:
        """The job is being told that its attempt is over, which may cancel any of its tasks."""
        self._is_ending = True

    def given_up_on(self) -> str | None:
        """The name of a step or wait that the job has cancelled by itself."""
        if self._given_up_on or not self._calls:
            return self._given_up_on
        return next((c.step.name for c in self._calls.copy() if self._is_given_up(c)), None)

    @contextmanager
    def awaiting(self, step: StepRecord) -> Iterator[Call]:
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(call := Call(step, task, task.cancelling()))
        try:
            yield call
        finally:
            self._calls.remove(call)
            self._last_call_ended = clock.monotonic()
            if self._is_given_up(call):
                self._given_up_on = step.name

    async def wait_until_next(self, call: Call, finished: StepRecord) -> None:
        call.step, call.released = finished, asyncio.get_running_loop().create_future()
        if self._releaser is None or self._releaser.done():
            self._releaser = asyncio.create_task(self._release_in_order())
        await call.released

    def _is_given_up(self, call: Call) -> bool:
        return call.is_cancelled and not (call.may_be_cancelled or self._is_ending)

    async def _release_in_order(self) -> None:
        while True:
            await react()
            calls = [call for call in self._calls if call.awaits_outcome]
            if not any(call.released for call in calls):
                return
            positioned = (c for c in calls if c.released or self._positions.get(c.step.number))
            first = min(positioned, key=lambda call: self._positions.get(call.step.number) or 0)
            if first.released and not self._is_early(first.step):
                first.released.set_result(None)
            else:
                await asyncio.sleep(_LOOK_AGAIN_IN)

    def _is_early(self, step: StepRecord) -> bool:
        """Whether a step had begun beside this one, and the job has yet to come to it again.

        A timer of the job's may lead there, so the job gets as long as it took then. If it does not
        come, its code has changed.
        """
        beside = range(step.number + 1, step.last_begun + 1)
        return self.elapsed < step.elapsed + _SLACK and not self._unreached.isdisjoint(beside)
