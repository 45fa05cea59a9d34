"""`current_run`: what a job may know about its run, and report to it."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, ParamSpec, TypeVar

from flask_jobs import clock
from flask_jobs.client.details import LOG
from flask_jobs.execution import job_threads
from flask_jobs.execution.claim import current_claim, current_step
from flask_jobs.execution.workflow import Workflow
from flask_jobs.execution.workflows import journal, steps
from flask_jobs.log import ErrorLog, Logger
from flask_jobs.model import limits, masks
from flask_jobs.model.errors import DatabaseError, InvalidArguments, InvalidValue
from flask_jobs.model.runs import Ending, RunRecord, to_datetime
from flask_jobs.model.values import codec, validators
from flask_jobs.model.values.text import storable
from flask_jobs.shared_loop import off_the_loop
from flask_jobs.store import claims
from flask_jobs.timing import Duration, parse_duration

P = ParamSpec("P")
R = TypeVar("R")

job_logger = Logger("flask_jobs.job")

_NO_RUN = RunRecord("", "", "", "", attempt=1)
_checkpoint_errors = ErrorLog("Saving checkpoints")


class CurrentRun(Workflow):
    """The run that this thread or task is executing. In a direct call it only logs.

    Every method raises `Cancelled` once the run has been cancelled, has timed out, or its worker
    must stop.
    """

    def __bool__(self) -> bool:
        """False in a function that was called directly."""
        return current_claim.get() is not None

    @property
    def _run(self) -> RunRecord:
        claim = current_claim.get()
        return claim.run if claim else _NO_RUN

    @property
    def id(self) -> str | None:
        return self._run.id or None

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._run.attempt

    @property
    def key(self) -> str | None:
        return self._run.key

    @property
    def meta(self) -> dict[str, Any]:
        return codec.decode(self._run.meta) or {}

    @property
    def scheduled_for(self) -> datetime | None:
        """The run's slot, in UTC. None if it has none, as after `run_now`."""
        return to_datetime(self._run.slot)

    @property
    def previous_slot(self) -> datetime | None:
        return to_datetime(self._run.previous_slot)

    @property
    def next_slot(self) -> datetime | None:
        return to_datetime(self._run.next_slot)

    @property
    def late(self) -> bool:
        """Whether it makes up for missed slots, or began a minute late, or after the next slot."""
        run = self._run
        if run.slot is None or run.started_at is None:
            return False
        limit = min(run.slot + limits.LATE_AFTER, run.next_slot or math.inf)
        return run.missed > 0 or run.started_at > limit

    @property
    def checkpoint(self) -> Any:
        """What this or an earlier attempt last saved, or None. Each step has its own."""
        if step := current_step.get():
            return codec.decode(step.record.checkpoint)
        claim = current_claim.get()
        return codec.decode(claim.checkpoint) if claim else None

    @property
    def step_key(self) -> str | None:
        """Inside a step, an idempotency key for a provider: the same in every try."""
        return steps.key_of(step.record) if (step := current_step.get()) else None

    def save_checkpoint(self, value: Any) -> None:
        """Store, before returning, a value from which a later attempt can go on."""
        claim = job_threads.claim_for("save_checkpoint")
        if claim and (step := current_step.get()):
            steps.save_checkpoint(journal.of(claim), step, codec.encode(value, "the checkpoint"))
        elif claim:
            claim.checkpoint = codec.encode(value, "the checkpoint")
            run = claim.run._replace(checkpoint=claim.checkpoint)
            try:
                if not claim.client.database.write(claims.save_checkpoint, run):
                    claim.stop(Ending.LOST)
                claim.run = claim.run._replace(checkpoint=run.checkpoint)
                claim.moved_at = clock.monotonic()
            except DatabaseError as error:
                _checkpoint_errors.report(error)  # It is stored with the outcome instead.
            claim.raise_if_stopped()

    async def save_checkpoint_async(self, value: Any) -> None:
        """`save_checkpoint`, without blocking the event loop."""
        await off_the_loop(self.save_checkpoint, value)

    def carry(self, function: Callable[P, R]) -> Callable[P, R]:
        """`function` for another thread, where it has this run and an app context of its own."""
        return job_threads.carry(function)

    def log(self, text: object) -> None:
        """Add a line to the run's messages."""
        claim = job_threads.claim_for("log")
        if claim is None:
            job_logger.info("%s", text)
            return
        line = storable(str(text), limits.MESSAGE_LENGTH, claim.masker)
        claim.report(LOG, "INFO", line)
        if not claim.run.sensitive:
            job_logger.info("%s: %s", claim.run.job, line)
        claim.raise_if_stopped()

    def message(self, kind: str, /, **data: Any) -> None:
        """Add a typed message, which a status link shows too."""
        kind = validators.parse_value("kind", kind, validators.name)
        if kind == LOG:
            raise InvalidValue("kind", f"{LOG!r} is the kind of log lines. Use current_run.log.")
        what = f"the message {kind!r}"
        encoded = codec.encode(data, what)
        if len(encoded) > limits.MESSAGE_LENGTH:
            raise InvalidArguments(
                f"Cannot store {what}: {len(encoded):,} characters is over the limit of "
                f"{limits.MESSAGE_LENGTH:,}."
            )
        if claim := job_threads.claim_for("message"):
            masks.learn(claim.masker, "", encoded)
            claim.report(kind, "INFO", "", encoded)
            claim.raise_if_stopped()
        else:
            job_logger.info("%s %s", kind, encoded)

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job has come. It may be called millions of times."""
        progress = (_amount("done", done), None if total is None else _amount("total", total))
        if claim := job_threads.claim_for("progress"):
            claim.reports.set_progress(progress, is_in_a_step=current_step.get() is not None)
            claim.raise_if_stopped()

    def sleep(self, duration: Duration) -> None:
        """Like `time.sleep`, but a cancel, timeout or shutdown ends it at once."""
        seconds = parse_duration(duration).total_seconds()
        if (claim := job_threads.claim_for("sleep")) is None:
            clock.sleep(seconds)
        elif claim.client.under_test:
            # A test passes over the sleep, which still counts towards the timeout.
            claim.started_at = (claim.started_at or 0) - seconds
            if step := current_step.get():
                step.deadline -= seconds
            claim.raise_if_stopped()
        else:
            claim.sleep(seconds)


def _amount(name: str, value: Any) -> float:
    try:
        number = value if type(value) is int else float(value)
        if 0 <= number < 1e18:
            return number
    except (TypeError, ValueError):
        pass
    raise InvalidValue(name, f"{value!r} is not a number of zero or more.")


current_run = CurrentRun()
