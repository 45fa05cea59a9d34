"""`current_run`: what a job may know about its run, and report to it."""

import logging
import math
import threading
import time
from datetime import datetime
from typing import Any

from flask_jobs.client.details import LOG
from flask_jobs.engine.attempt import current_attempt
from flask_jobs.engine.trouble import Trouble
from flask_jobs.model import codec, limits, values
from flask_jobs.model.errors import DatabaseError, InvalidValue
from flask_jobs.model.runs import Ending, RunRecord, to_datetime
from flask_jobs.model.text import storable, storable_data
from flask_jobs.store import claims
from flask_jobs.timing import Duration, parse_duration

job_logger = logging.getLogger("flask_jobs.job")

_NO_RUN = RunRecord("", "", "", "", attempt=1)
_checkpoint_trouble = Trouble("Saving checkpoints")


class CurrentRun:
    """The run that this thread or task is executing. In a direct call it only logs.

    Every method raises `Cancelled` once the run has been cancelled, has timed out, or its worker
    must stop.
    """

    def __bool__(self) -> bool:
        """False in a function that was called directly."""
        return current_attempt.get() is not None

    @property
    def _run(self) -> RunRecord:
        attempt = current_attempt.get()
        return attempt.run if attempt else _NO_RUN

    @property
    def id(self) -> str | None:
        return self._run.id or None

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._run.attempt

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
        """What this or an earlier attempt last saved, or None."""
        attempt = current_attempt.get()
        return codec.decode(attempt.checkpoint) if attempt else None

    def save_checkpoint(self, value: Any) -> None:
        """Store, before returning, a value from which a later attempt can go on."""
        if attempt := current_attempt.get():
            attempt.checkpoint = codec.encode(value, "the checkpoint")
            run = attempt.run._replace(checkpoint=attempt.checkpoint)
            try:
                if not attempt.client.database.write(claims.save_checkpoint, run):
                    attempt.stop(Ending.LOST)
                attempt.run = attempt.run._replace(checkpoint=run.checkpoint)
            except DatabaseError as error:
                _checkpoint_trouble.report(error)  # It is stored with the outcome instead.
            attempt.check()

    def log(self, text: object) -> None:
        """Add a line to the run's messages."""
        line = storable(str(text), limits.MESSAGE_LENGTH)
        attempt = current_attempt.get()
        if attempt is None:
            job_logger.info("%s", line)
            return
        attempt.reporter.add(LOG, "INFO", line)
        if not attempt.run.sensitive:
            job_logger.info("%s: %s", attempt.run.job, line)
        attempt.check()

    def message(self, kind: str, /, **data: Any) -> None:
        """Add a typed message, which a status link shows too."""
        kind = values.parse_value("kind", kind, values.name)
        if kind == LOG:
            raise InvalidValue("kind", f"{LOG!r} is the kind of log lines. Use current_run.log.")
        encoded = storable_data(data, f"the message {kind!r}")
        if attempt := current_attempt.get():
            attempt.reporter.add(kind, "INFO", "", encoded)
            attempt.check()
        else:
            job_logger.info("%s %s", kind, encoded)

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the job has come. It may be called millions of times."""
        progress = (_amount("done", done), None if total is None else _amount("total", total))
        if attempt := current_attempt.get():
            attempt.reporter.progress = progress
            attempt.check()

    def sleep(self, duration: Duration) -> None:
        """Like `time.sleep`, but a cancel, timeout or shutdown ends it at once."""
        seconds = parse_duration(duration).total_seconds()
        if (attempt := current_attempt.get()) is None:
            time.sleep(seconds)
        elif attempt.client.under_test:
            attempt.pretend_to_sleep(seconds)
        else:
            attempt.sleepers.append(stopped := threading.Event())
            try:
                attempt.check()
                stopped.wait(seconds)
                attempt.check()
            finally:
                attempt.sleepers.remove(stopped)


def _amount(name: str, value: Any) -> float:
    try:
        if 0 <= (number := value if type(value) is int else float(value)) < 1e18:
            return number
    except (TypeError, ValueError):
        pass
    raise InvalidValue(name, f"{value!r} is not a number of zero or more.")


current_run = CurrentRun()
