"""The exceptions that Flask-Jobs raises, and those that a job raises to steer its run."""

import asyncio
import difflib
from collections.abc import Iterable
from datetime import timedelta

from flask_jobs.timing import Duration, parse_duration


class JobsError(Exception):
    """The base of the errors about jobs. `ConfigError`, from encrypted config, is not one."""


class InvalidValue(JobsError, ValueError):
    """A setting, option or schedule field has a value that cannot be used."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"


class InvalidArguments(JobsError, TypeError, ValueError):
    """A call does not fit its job's signature, or holds a value that cannot be stored."""


class NotFound(JobsError, LookupError):
    """There is no job, schedule or run by that name."""


class Refused(JobsError):
    """A run is in no state for what was asked of it."""


class DatabaseError(JobsError):
    """The jobs database could not do what was asked."""


class DataRejected(DatabaseError):
    """The database is reachable but rejects these values, so trying again will not help."""


class SchemaError(DatabaseError):
    """The tables are missing, too old or too new for this release."""


class WrongDatabase(DatabaseError):
    """The database that was found by default is another app's, or would leave work behind."""


class Retry(Exception):
    """Raise in a job to end this attempt and ask for another, `after` a while if given."""

    after: timedelta | None = None

    def __init__(self, reason: str = "", *, after: Duration | None = None) -> None:
        super().__init__(reason or "the job asked to be tried again")
        self.after = None if after is None else parse_duration(after)


class Fail(Exception):
    """Raise in a job to fail its run now, whatever attempts are left."""


class Snooze(Exception):
    """Raise in a job to have it called again `after` a while. That uses no attempt."""

    def __init__(self, after: Duration) -> None:
        super().__init__(after)
        self.after = parse_duration(after)


class StepFailed(Fail, JobsError):
    """A step has failed for good. It holds nothing that a replay would lack."""

    def __init__(self, step: str, error: str) -> None:
        super().__init__(step, error)
        self.step = step
        self.error = error
        """What its function raised, as text."""
        self.error_type = error.partition(":")[0]
        """The name of that exception's class."""

    def __str__(self) -> str:
        return f"The step {self.step!r} failed with {self.error}"


class RunFailed(JobsError):
    """The results of a gather were asked for, and not all of its children have succeeded."""


class Cancelled(asyncio.CancelledError):
    """Raised inside a job that is cancelled, out of time, or whose worker must stop.

    It is a `BaseException`, so `except Exception` lets it pass.
    """


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to append to an error about `name`, or nothing if no known name is close."""
    by_fold = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_fold, n=1, cutoff=likeness)
    return f" Did you mean {by_fold[close[0]]!r}?" if close else ""
