"""The steps of one attempt's run: those that earlier attempts stored, and those that it adds."""

import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import NoReturn, TypeVar

from flask_jobs.error_log import ErrorLog
from flask_jobs.execution import uncommitted
from flask_jobs.execution.claim import Claim, executing
from flask_jobs.model import limits, masks, validators
from flask_jobs.model.errors import Cancelled, DatabaseError, DataRejected
from flask_jobs.model.runs import Ending
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.store import claims, steps
from flask_jobs.store.transaction import Transaction

T = TypeVar("T")

inside_step: ContextVar[str | None] = ContextVar("flask_jobs.step", default=None)
"""The name of the step whose function is running."""
_journals: dict[Claim, "Journal"] = {}
_errors = ErrorLog("Storing steps")
_WAITS = (Kind.WAIT, Kind.WAIT_FOR)


class Waiting(BaseException):
    """Unwinds a job that has reached a wait. `except Exception` lets it pass."""

    def __init__(self, step: StepRecord, look_again_in: float | None = None) -> None:
        super().__init__(f"The run waits at {step.name!r}.")
        self.step = step
        self.look_again_in = look_again_in
        """Seconds, if it cannot be known yet whether the wait is over."""


class WorkflowError(BaseException):
    """The job's steps cannot work as they are written. It must not go on, and is not retried."""


class Journal:
    """Any of the job's threads and tasks may use it."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.unwinding: Waiting | WorkflowError | None = None
        """What has been raised to end the attempt. Every later step raises it again."""
        self.executing: set[int] = set()
        """The numbers of the steps that have been called and are not stored yet."""
        self.returned: set[int] = set()
        """The numbers of the steps whose functions have returned."""
        self._lock = threading.RLock()
        self._waiter: object = None
        """The branch that last came to a `wait` or `wait_for`."""
        self._settled: set[int] = set()
        """The numbers of the steps that will raise their error again in every later attempt."""
        self._stored: dict[tuple[str, str, int], StepRecord] | None = None
        self._last_number = 0
        self._names: set[str] = set()
        self._turns = Counter[str]()
        self._failures: list[tuple[object, StepRecord]] = []
        """Steps that have failed and that the job has not gone past, each with its branch."""
        self._left_open: dict[int, list[object]] = {}
        """For each of those, by its number, the app's transactions that had written by then."""
        self._raised: dict[int, tuple[BaseException, int]] = {}
        """By `id`, each error that a step has raised, with the number of that step."""

    def reach(self, kind: Kind, name: str, branch: object) -> tuple[StepRecord, bool]:
        """The step that the job has come to, and whether it is stored. See `current_branch`."""
        name = validators.parse_value("name", name, validators.name)
        if kind in _WAITS and branch is not self._waiter:
            self._refuse_second_wait(name)
        self.raise_if_over()
        if kind in _WAITS:
            self._waiter = branch
        if kind is not Kind.STEP and (outer := inside_step.get()):
            self.refuse(
                f"The {kind} {name!r} is inside the step {outer!r}. Move it out of the step."
            )
        with self._lock:
            stored, turn = self._load(), self._take_turn(kind, name)
            self._go_past_failures(branch)
            if found := stored.get((kind, name, turn)):
                return found, True
            if self._last_number >= limits.STEPS:
                self.refuse(
                    f"{name!r} is over the limit of {limits.STEPS:,} steps in a run. "
                    "Gather the work as children, or go on in a new run."
                )
            self._last_number += 1
            return StepRecord(self.claim.run.id, self._last_number, kind.value, name, turn), False

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Do it if the claim stands, waiting through an outage. It must be safe to repeat."""
        return self._write(lambda db: [work(db)] if claims.holds(db, self.claim.run) else [])

    def advance(self, work: Callable[[Transaction], StepRecord]) -> StepRecord:
        """Like `write`. Once the step is finished, earlier failures no longer count."""
        if (step := self.write(lambda db: self._forgive(db, work(db)))).finished_at:
            self.claim.note_new_step()
        return step

    def complete(self, as_of: Callable[[float], StepRecord]) -> None:
        """Like `advance`, for a step that has succeeded. `as_of` is given the database's time."""

        def if_held(db: Transaction) -> list[StepRecord]:
            step = as_of(db.now)
            is_held = steps.save_if_held(db, step, self.claim.run)
            return [self._forgive(db, step)] if is_held else []

        self._write(if_held)
        self.claim.note_new_step()

    def persist(self, use_database: Callable[[], T]) -> T:
        """Call `use_database` again and again through an outage, unless the run is stopped."""
        while True:
            try:
                result = use_database()
            except DataRejected as error:
                self.refuse(f"A step could not be stored. {error}")
            except DatabaseError as error:
                _errors.report(error)
                self.claim.sleep(_errors.backoff())
            else:
                _errors.clear()
                return result

    def result_of(self, step: StepRecord) -> str | None:
        result, read = step.result, self.claim.client.database.read
        if result == steps.NOT_LOADED:
            result = (self.persist(lambda: read(steps.get, step.run, step.number)) or step).result
        masks.learn(self.claim.masker, step.name, result)
        return result

    def note_failure(self, step: StepRecord, branch: object) -> None:
        with self._lock:
            self._failures.append((branch, step))
            self._left_open[step.number] = uncommitted.transactions()

    def blame(self, step: StepRecord, error: BaseException) -> BaseException:
        """Note that a step raises this error. If it ends the run, a retry by hand starts there."""
        self._raised[id(error)] = error, step.number
        if step.state in (StepState.CAUGHT, StepState.TIMED_OUT):
            self._settled.add(step.number)
        return error

    def is_settled(self, error: BaseException) -> bool:
        """Whether another attempt would only raise this error again."""
        return id(error) in self._raised and self._raised[id(error)][1] in self._settled

    def step_blamed_for(self, error: BaseException | None) -> int | None:
        for _ in range(10):
            if error is None or id(error) in self._raised:
                break
            error = (
                error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
            )
        return self._raised[id(error)][1] if id(error) in self._raised else None

    def require_commit(self, kind: str, name: str) -> None:
        """Refuse uncommitted writes: they could be rolled back, and a replay would skip them."""
        if uncommitted.has_writes():
            where = "returned" if kind == Kind.STEP else "was reached"
            self.refuse(
                f"The {kind} {name!r} {where} with database writes that are not committed. "
                "Call db.session.commit() inside the step that writes, and db.session.rollback() "
                "after one that has failed."
            )

    def refuse(self, problem: str) -> NoReturn:
        self.unwind(WorkflowError(problem))

    def unwind(self, reason: Waiting | WorkflowError) -> NoReturn:
        with self._lock:
            if isinstance(reason, Waiting) and reason.step.kind in _WAITS:
                self._refuse_second_wait(reason.step.name)
            self.unwinding = self.unwinding or reason
        raise self.unwinding

    def raise_if_over(self) -> None:
        self.claim.raise_if_stopped()
        if self.unwinding:
            raise self.unwinding

    def _refuse_second_wait(self, name: str) -> None:
        """A run is at one wait at a time, so a second would begin only once the first is over."""
        if isinstance(first := self.unwinding, Waiting) and first.step.kind in _WAITS:
            self.unwinding = WorkflowError(
                f"The run waits at {first.step.name!r} and at {name!r} side by side, and can be at "
                "one wait only. Use one topic with different values, or gather children that wait."
            )

    def _write(self, if_held: Callable[[Transaction], list[T]]) -> T:
        if not (done := self.persist(lambda: self.claim.client.database.write(if_held))):
            self.claim.stop(Ending.LOST)
            self.claim.raise_if_stopped()
        return done[0]

    def _forgive(self, db: Transaction, step: StepRecord) -> StepRecord:
        run = self.claim.run
        # Most runs are spared this write: they have no earlier failure or crash to forgive, and
        # are not a slot's, for which the time of the last report is needed.
        if step.finished_at and (run.attempt > run.forgiven + 1 or run.crashes or run.slot):
            claims.note_new_step(db, run)
        return step

    def _load(self) -> dict[tuple[str, str, int], StepRecord]:
        if self._stored is None:
            run, read = self.claim.run, self.claim.client.database.read
            found = []
            if run.claims != 1:  # On its first claim a run has no steps yet.
                found = self.persist(lambda: read(steps.latest, run.id, limits.STEPS))
            self._stored = {(step.kind, step.name, step.turn): step for step in found}
            self._last_number = found[-1].number if found else 0
        return self._stored

    def _take_turn(self, kind: Kind, name: str) -> int:
        if kind is Kind.WAIT_FOR:  # A topic may be waited for again and again.
            self._turns[name] += 1
            return self._turns[name]
        if name in self._names:
            self.refuse(
                f"The name {name!r} is used twice in this run. Each step, wait and gather needs "
                'its own, so in a loop put an id in it, as in f"charge {order_id}".'
            )
        self._names.add(name)
        return 1

    def _require_rollback(self, failed: StepRecord) -> None:
        left_open = self._left_open.pop(failed.number, [])
        if not self.executing and any(each in left_open for each in uncommitted.transactions()):
            self.refuse(
                f"The step {failed.name!r} has failed with database writes that are not "
                "committed, and the next step could commit them. Call db.session.rollback() first."
            )

    def _go_past_failures(self, branch: object) -> None:
        """Store as caught the failed steps that the job has gone on from.

        The next step may undo what a failed one began, so a replay must not call that one again.
        A step in a task or thread that merely runs beside the failed one has not caught anything.
        """
        main = self.claim.main_branch
        passed = [s for its, s in self._failures if branch is its or main in (branch, its)]
        for step in passed:
            self._require_rollback(step)
            self.write(partial(steps.save, step=step._replace(state=StepState.CAUGHT.value)))
            self._settled.add(step.number)
        self._failures = [failure for failure in self._failures if failure[1] not in passed]


def of(claim: Claim) -> Journal:
    """Made on first use, since most jobs have no steps."""
    if claim not in executing:  # A thread or task has outlived the attempt that started it.
        raise Cancelled("The attempt has ended.")
    return _journals.get(claim) or _journals.setdefault(claim, Journal(claim))


def close(claim: Claim) -> Journal | None:
    """The journal of an attempt that has ended, if it had one."""
    return _journals.pop(claim, None)


def is_executing_steps(claim: Claim) -> bool:
    return claim in _journals and bool(_journals[claim].executing)
