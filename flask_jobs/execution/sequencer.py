"""Gives an async job the outcomes of its steps and waits one at a time, always in one order.

Each outcome is stored with a position. A job that takes whichever of two steps ends first then
takes the same one in every replay.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flask_jobs import clock
from flask_jobs.model.steps import StepRecord

_ROUNDS_TO_REACT = 10
"""Rounds of the event loop between two outcomes. `asyncio.wait` or a `TaskGroup` takes two or three
to pass one on, and the job may have nested them."""
_LOOK_AGAIN_IN = 0.001


@dataclass(eq=False)
class Call:
    """A step or wait that a task of the job is awaiting."""

    step: StepRecord
    task: "asyncio.Task[object]"
    failures_before: int
    cancels_before: int
    released: "asyncio.Future[None] | None" = None
    patient_until: float = 0.0


class Sequencer:
    def __init__(self, stored: list[StepRecord]) -> None:
        self._positions = {step.number: step.position for step in stored if step.finished_at}
        self._last_position = max((step.position or 0 for step in stored), default=0)
        finished = (s for s in stored if s.finished_at and s.position and s.inside is None)
        self._unreached = {s.number: s for s in sorted(finished, key=lambda s: s.position or 0)}
        self._calls: set[Call] = set()
        self._failures = 0
        self._given_up_on: str | None = None
        self._releaser: asyncio.Task[None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._calls

    def next_position(self, number: int) -> int:
        self._positions[number] = self._last_position = self._last_position + 1
        return self._last_position

    def note_reached(self, step: StepRecord) -> None:
        self._unreached.pop(step.number, None)

    def note_failure(self) -> None:
        self._failures += 1

    def given_up_on(self) -> str | None:
        """The name of a step or wait that the job has cancelled by itself."""
        cancelled = (call.step.name for call in self._calls.copy() if self._is_given_up(call))
        return self._given_up_on or next(cancelled, None)

    @contextmanager
    def awaiting(self, step: StepRecord) -> Iterator[Call]:
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(call := Call(step, task, self._failures, task.cancelling()))
        try:
            yield call
        finally:
            self._calls.remove(call)
            if self._is_given_up(call):
                self._given_up_on = step.name

    async def wait_until_next(self, call: Call, finished: StepRecord) -> None:
        call.step, call.released = finished, asyncio.get_running_loop().create_future()
        call.patient_until = clock.monotonic() + (finished.finished_at or 0) - finished.started_at
        if self._releaser is None or self._releaser.done():
            self._releaser = asyncio.create_task(self._release_in_order())
        await call.released

    def _is_given_up(self, call: Call) -> bool:
        """A `TaskGroup` cancels its tasks when a step fails. A replay does the same."""
        is_cancelled = call.task.cancelling() > call.cancels_before
        return is_cancelled and call.failures_before == self._failures

    async def _release_in_order(self) -> None:
        while True:
            for _ in range(_ROUNDS_TO_REACT):
                await asyncio.sleep(0)
            calls = [c for c in self._calls if not (c.released and c.released.done())]
            if not any(call.released for call in calls):
                return
            positioned = (c for c in calls if c.released or self._positions.get(c.step.number))
            first = min(positioned, key=lambda call: self._positions.get(call.step.number) or 0)
            if first.released and not self._is_early(first):
                first.released.set_result(None)
            else:
                await asyncio.sleep(_LOOK_AGAIN_IN)

    def _is_early(self, call: Call) -> bool:
        """Whether a stored outcome came while this step ran, and the job has yet to ask for it.

        The job's code may have changed, so it gets only as long as the step took.
        """
        step = call.step
        while earlier := next(iter(self._unreached.values()), None):
            if (earlier.position or 0) > (step.position or 0):
                return False
            is_beside = (earlier.finished_at or 0) > step.started_at
            if is_beside and clock.monotonic() < call.patient_until:
                return True
            self.note_reached(earlier)
        return False
