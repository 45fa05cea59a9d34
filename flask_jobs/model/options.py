"""The options of a job and of a single run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypedDict
from uuid import UUID

from flask_jobs.model import codec, values
from flask_jobs.timing import Duration, Rate, parse_duration, parse_rate

DEFAULT_QUEUE = "default"
DEFAULT_KEEP = timedelta(days=7)


class JobKeywords(TypedDict, total=False):
    """What every decorator accepts."""

    name: str
    aliases: Sequence[str]
    queue: str
    priority: int
    category: str
    attempts: int
    retry_in: Duration | Sequence[Duration]
    timeout: Duration
    isolated: bool
    concurrency: int
    rate: str
    keep: Duration
    sensitive: bool
    rerun_interrupted: bool


@dataclass(frozen=True, slots=True)
class JobOptions:
    """A job's options, with the app's defaults filled in."""

    queue: str = DEFAULT_QUEUE
    priority: int = 0
    category: str | None = None
    attempts: int | None = None
    retry_in: tuple[timedelta, ...] | None = None
    timeout: timedelta | None = None
    isolated: bool = False
    concurrency: int | None = None
    rate: Rate | None = None
    keep: timedelta = DEFAULT_KEEP
    sensitive: bool = False
    rerun_interrupted: bool = True

    @property
    def limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None


JOB_OPTIONS: dict[str, values.Parser] = {
    "queue": values.name,
    "priority": values.whole_number(),
    "category": values.name,
    "attempts": values.whole_number(1),
    "retry_in": values.durations,
    "timeout": values.positive_duration,
    "isolated": values.flag,
    "concurrency": values.whole_number(1),
    "rate": parse_rate,
    "keep": parse_duration,
    "sensitive": values.flag,
    "rerun_interrupted": values.flag,
}


def _job_name(value: object) -> str:
    if (name := values.name(value)).startswith(("@", "#")):
        raise ValueError(f"{name!r} begins with @ or #, which a job's name may not.")
    return name


JOB_IDENTITY: dict[str, values.Parser] = {
    "name": _job_name,
    "aliases": lambda value: tuple(map(_job_name, values.names(value))),
}


@dataclass(frozen=True, slots=True)
class RunOptions:
    """What `using()` was given. None leaves the choice to the job."""

    delay: timedelta | None = None
    at: datetime | None = None
    queue: str | None = None
    priority: int | None = None
    category: str | None = None
    key: str | None = None
    keep: timedelta | None = None
    meta: str | None = None
    name: str | None = None
    unique: bool = False
    site: str | None = None


def _moment(value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(
            f"{value!r} is not a datetime with a time zone, "
            "such as datetime(2030, 1, 31, 9, 0, tzinfo=UTC)."
        )
    if not 1970 <= value.year <= 9000:
        raise ValueError(f"the year {value.year} is not between 1970 and 9000.")
    return value


def _key(value: object) -> str:
    return values.name(str(value) if isinstance(value, int | UUID) else value)


RUN_OPTIONS: dict[str, values.Parser] = {
    **{shared: JOB_OPTIONS[shared] for shared in ("queue", "priority", "category", "keep")},
    "delay": parse_duration,
    "at": _moment,
    "key": _key,
    "meta": lambda value: codec.encode(values.mapping(value), "meta"),
    "name": values.name,
    "unique": values.flag,
    "site": values.base_url,
}
