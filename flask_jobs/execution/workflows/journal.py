"""The steps of one attempt's run: those that earlier attempts stored, and those that it adds.

A replay must give the job exactly what the first execution gave it. So the job sees the outcome of
a step only once that is stored and final. Anything else ends the attempt.
"""

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from flask_jobs import clock, shared_loop
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution import uncommitted
from flask_jobs.execution.claim import Claim, current_step, executing
from flask_jobs.execution.workflows.sequencer import Sequencer
from flask_jobs.log import ErrorLog
from flask_jobs.model import limits, masks
from flask_jobs.model.errors import Cancelled, DatabaseError, DataRejected, StepFailed
from flask_jobs.model.runs import Ending
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.model.values import validators
from flask_jobs.store import claims, steps

if TYPE_CHECKING:
    from sqlalchemy import Connection

T = TypeVar("T")

_journals: dict[Claim, "Journal"] = {}
_errors = ErrorLog("Storing steps")
_WAITS = (Kind.WAIT, Kind.WAIT_FOR)
_SUPPORTED_WAYS = (
    "Give a step a limit with current_run.using(timeout=), or a wait its timeout=. "
    "Put a race inside one step."
)


class Unwinding(BaseException):
    """Ends the attempt, whatever the job does next. `except Exception` lets it pass."""


class Waiting(Unwinding):
    """The job has reached a wait that is not over."""

    def __init__(self, step: StepRecord, look_again_in: float | None = None) -> None:
        super().__init__(f"The run waits at {step.name!r}.")
        self.step = step
        self.look_again_in = look_again_in
        """Seconds, for a step that snoozes, or if it cannot be known whether a wait is over."""


class RetryingStep(Unwinding):
    """A step has failed, and a later attempt is to call it again."""

    def __init__(self, step: StepRecord, cause: BaseException, retry_in: float) -> None:
        super().__init__(f"The step {step.name!r} is to be tried again.")
        self.step = step
        self.cause = cause
        self.retry_in = retry_in


class StartingOver(Unwinding):
    """The run is to begin again. `args` are its new shape and arguments."""


class WorkflowError(Unwinding):
    """The job's steps cannot work as they are written. It must not go on, and is not retried."""


_BY_URGENCY = [StartingOver, Waiting, RetryingStep, WorkflowError]


class Journal:
    """Any of the job's threads and tasks may use it."""

    def __init__(self, claim: Claim, stored: list[StepRecord]) -> None:
        self.claim = claim
        self.unwinding: Unwinding | None = None
        """What has been raised to end the attempt. Every later step raises it again."""
        self.executing: set[int] = set()
        """The numbers of the steps that have been called and are not stored yet."""
        self.returned: set[int] = set()
        """The numbers of the steps whose functions have returned."""
        self.causes: dict[str, BaseException] = {}
        """By name, what each step raised whose failure has become final in this attempt."""
        self.depth = 0
        """How many outcomes the job has been given, which tells how far it has come."""
        self.follows_timeout = any(step.follows_timeout for step in stored)
        """Whether, in any attempt, an asyncio timeout has expired around or beside a step."""
        self.last_number = stored[-1].number if stored else 0
        self._lock = threading.RLock()
        self._stored = {(step.kind, step.name, step.occurrence): step for step in stored}
        self._unreached = {step.number for step in stored if step.inside is None}
        self.sequencer = Sequencer(stored, self._unreached, claim.started_at or clock.monotonic())
        last = max(stored, key=lambda step: step.position or 0, default=None)
        self._failed_last = last if last and last.state == StepState.RETRYING else None
        """Until the job comes to it again."""
        self._waiter: object = None
        """The task or thread that last came to a `wait` or `wait_for`."""
        self._names: set[str] = set()
        self._occurrences = Counter[str]()
        self._left_open: tuple[str, list[object]] | None = None
        """A step that has failed for good, and the app's transactions that had written by then."""
        self._raised: dict[int, tuple[BaseException, StepRecord]] = {}
        """By `id`, each error that the job has been given, with its step."""
        if stored:
            claim.reports.withhold()

    @property
    def has_missed_failed_step(self) -> bool:
        """Whether the step that ended the last attempt has not been reached in this one."""
        return self._failed_last is not None

    def reach(self, kind: Kind, name: str) -> StepRecord:
        """The step that the job has come to, as stored or new. This never waits."""
        name, outer = validators.parse_value("name", name, validators.name), current_step.get()
        if kind in _WAITS:
            caller = shared_loop.current_task() or threading.current_thread()
            if caller is not self._waiter:
                self._refuse_second_wait(name)
            self._waiter = caller
        self.raise_if_over()
        if kind is not Kind.STEP and outer:
            self.refuse(
                f"The {kind} {name!r} is inside the step {outer.record.name!r}. "
                "Move it out of the step."
            )
        with self._lock:
            self._require_rollback()
            occurrence = self._count_occurrence(kind, name)
            found = self._stored.get((kind, name, occurrence))
            if found is self._failed_last:
                self._failed_last = None
            if self._unreached:
                self._note_replay(found)
            if found:
                return found
            if self._unreached and not outer and self.sequencer.is_alone:
                self.require_same_path()
            if self.last_number >= limits.STEPS:
                self.refuse(
                    f"{name!r} is over the limit of {limits.STEPS:,} steps in a run. "
                    "Gather the work as children, or go on in a new run."
                )
            self.last_number += 1
            inside = outer.record.number if outer else None
            run, facts = self.claim.run, (kind.value, name, occurrence, inside)
            return StepRecord(run.id, self.last_number, *facts, run.round, self.follows_timeout)

    def positioned(self, step: StepRecord, **changes: Any) -> StepRecord:
        """The step, with the next position in the order of outcomes. Call it just before saving."""
        with self._lock:
            position = self.sequencer.next_position(step.number)
            elapsed = max(self.sequencer.elapsed, step.elapsed)
            return step._replace(
                position=position, elapsed=elapsed, last_begun=self.last_number, **changes
            )

    def write(self, work: Callable[[Transaction], T], within: "Connection | None" = None) -> T:
        """Do it if the claim stands, waiting through an outage. It must be safe to repeat.

        `within` is a connection of the app's to the jobs database, whose transaction it joins.
        """

        def if_held(db: Transaction) -> list[T]:
            return [work(db)] if claims.holds(db, self.claim.run) else []

        database = self.claim.client.database
        if within:
            done = database.within(within, if_held)
        else:
            done = self.persist(lambda: database.write(if_held))
        self._stop_unless_held(bool(done))
        return done[0]

    def advance(self, work: Callable[[Transaction], StepRecord]) -> StepRecord:
        """Like `write`, for a wait or gather. `work` returns it as it is now, and it is saved."""

        def save(db: Transaction) -> StepRecord:
            if (step := work(db)).finished_at and step.position is None:
                step = self.positioned(step)
            steps.save(db, step)
            if step.finished_at and self._has_progress_to_note:
                claims.note_new_step(db, self.claim.run, self._forgiven)
            return step

        if (step := self.write(save)).finished_at:
            self.claim.note_new_step(self._forgiven)
        return step

    def save(self, step: StepRecord) -> StepRecord:
        """Like `advance`, for a step that needs nothing else from the database."""
        if step.finished_at and self._has_progress_to_note:
            return self.advance(lambda db: step)
        save = partial(steps.save_if_held, step=step, run=self.claim.run)
        self._stop_unless_held(
            self.persist(partial(self.claim.client.database.write_statement, save))
        )
        if step.finished_at:
            self.claim.note_new_step(self._forgiven)
        return step

    def persist(self, use_database: Callable[[], T]) -> T:
        try:
            return persist(self.claim, use_database)
        except DataRejected as error:
            self.refuse(f"A step could not be stored. {error}")

    def in_full(self, step: StepRecord) -> StepRecord:
        """With its result, even a long one."""
        if step.result == steps.NOT_LOADED:
            read = self.claim.client.database.read
            step = self.persist(lambda: read(steps.get, step.run, step.number)) or step
        masks.learn(self.claim.masker, step.name, step.result)
        return step

    def give(self, step: StepRecord) -> str | None:
        """Hand the job a final outcome: return the stored result, or raise the failure."""
        self.depth += step.inside is None
        if step.state == StepState.FAILED:
            self._left_open = step.name, uncommitted.transactions()
            raise self.blame(step, StepFailed(step.name, step.error or ""))
        if step.state == StepState.TIMED_OUT:
            raise self.blame(step, TimeoutError(f"No notification {step.name!r} came in time."))
        return step.result

    def blame(self, step: StepRecord, error: BaseException) -> BaseException:
        """Note that a step raises this error. If it ends the run, a retry by hand starts there."""
        self._raised[id(error)] = error, step
        if step.inside is None:
            self.sequencer.note_failure()
        return error

    def step_that_raised(self, error: BaseException) -> StepRecord | None:
        """If a step has given the job this very error, another attempt would get it again."""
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

    def unwind(self, reason: Unwinding) -> NoReturn:
        """Of several reasons the most urgent stands, and of two retries the later."""
        with self._lock:
            if isinstance(reason, Waiting) and reason.step.kind in _WAITS:
                self._refuse_second_wait(reason.step.name)
            self.unwinding = max(self.unwinding or reason, reason, key=_urgency)
        raise self.unwinding from None

    def raise_if_over(self) -> None:
        self.claim.raise_if_stopped()
        self.raise_if_unsound()

    def raise_if_unsound(self) -> None:
        """If the job must not go on from where it is, or succeed."""
        self.raise_if_given_up()
        if self.unwinding:
            self.sequencer.excuse_all()
            raise self.unwinding

    def raise_if_given_up(self) -> None:
        if name := self.sequencer.given_up_on():
            self.refuse(
                f"The job has cancelled {name!r} and gone on, which a replay would not repeat. "
                + _SUPPORTED_WAYS
            )

    def require_same_path(self) -> None:
        """Call this when the job can no longer come to the stored steps that it has missed.

        A replay may miss some because the code has changed. But its steps take no time, so after a
        timeout the cause may as well be that the job has taken the other branch.
        """
        if self.follows_timeout and self._unreached:
            missed = next(s for s in self._stored.values() if s.number in self._unreached)
            self.refuse(
                "An asyncio timeout has expired around or beside a step, and the replay has not "
                f"come to {missed.name!r} again, so it may be on another path. {_SUPPORTED_WAYS}"
            )

    def _refuse_second_wait(self, name: str) -> None:
        """A run is at one wait at a time, so a second would begin only once the first is over."""
        if isinstance(first := self.unwinding, Waiting) and first.step.kind in _WAITS:
            self.unwinding = WorkflowError(
                f"The run waits at {first.step.name!r} and at {name!r} side by side, and can be at "
                "one wait only. Use one topic with different values, or gather children that wait."
            )

    def _stop_unless_held(self, is_held: bool) -> None:
        if not is_held:
            self.claim.stop(Ending.LOST)
            self.claim.raise_if_stopped()

    @property
    def _forgiven(self) -> int:
        """All earlier attempts, if the next outcome takes the job past the run's last failure."""
        run = self.claim.run
        return run.attempt - 1 if self.depth >= run.depth else self.claim.forgiven

    @property
    def _has_progress_to_note(self) -> bool:
        """Whether the run has a failure or crash to forgive, or is a slot's, whose time matters."""
        run = self.claim.run
        return bool(self._forgiven > run.forgiven or run.crashes or run.slot)

    def _note_replay(self, found: StepRecord | None) -> None:
        """What the job has reported on its way to a stored step, an earlier attempt has stored."""
        if found:
            self._unreached.discard(found.number)
            self.claim.reports.drop_withheld()
        if not self._unreached:
            self.claim.reports.release()

    def _count_occurrence(self, kind: Kind, name: str) -> int:
        if kind is Kind.WAIT_FOR:  # A topic may be waited for again and again.
            self._occurrences[name] += 1
            return self._occurrences[name]
        if name in self._names:
            self.refuse(
                f"The name {name!r} is used twice in this run. Each step, wait and gather needs "
                'its own, so in a loop put an id in it, as in f"charge {order_id}".'
            )
        self._names.add(name)
        return 1

    def _require_rollback(self) -> None:
        if self._left_open is None or self.executing:
            return
        (name, left_open), self._left_open = self._left_open, None
        if any(each in left_open for each in uncommitted.transactions()):
            self.refuse(
                f"The step {name!r} has failed with database writes that are not committed, and "
                "the next step could commit them. Call db.session.rollback() first."
            )


def load(claim: Claim) -> None:
    """Before the job is called: read the steps of its run, if that has any."""
    read = claim.client.database.read
    if stored := persist(claim, lambda: read(steps.latest, claim.run.id, limits.STEPS)):
        _journals[claim] = Journal(claim, stored)


def of(claim: Claim) -> Journal:
    """Made on first use, since most jobs have no steps."""
    if claim not in executing:  # A thread or task has outlived the attempt that started it.
        raise Cancelled("The attempt has ended.")
    return _journals.get(claim) or _journals.setdefault(claim, Journal(claim, []))


def find(claim: Claim) -> Journal | None:
    return _journals.get(claim)


def note_timeout(claim: Claim, began: float) -> None:
    """One of the job's asyncio timeouts has expired. Inside a step, no replay comes to it."""
    if (found := find(claim)) and not current_step.get():
        found.follows_timeout |= found.sequencer.has_had_a_call_since(began)


def close(claim: Claim) -> Journal | None:
    """The journal of an attempt that has ended, if it had one."""
    if (found := _journals.pop(claim, None)) and found._stored:
        claim.reports.release()
    return found


def persist(claim: Claim, use_database: Callable[[], T]) -> T:
    """Call `use_database` again and again through an outage, unless the run is stopped."""
    while True:
        try:
            result = use_database()
        except DataRejected:
            raise
        except DatabaseError as error:
            _errors.report(error)
            claim.sleep(_errors.backoff())
        else:
            _errors.clear()
            return result


def _urgency(reason: Unwinding) -> tuple[int, float]:
    return _BY_URGENCY.index(type(reason)), getattr(reason, "retry_in", 0)
