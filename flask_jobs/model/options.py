"""The options of a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

from flask_jobs.model import validators
from flask_jobs.timing import Duration, Rate, parse_duration, parse_rate

DEFAULT_QUEUE = "default"
DEFAULT_KEEP = timedelta(days=7)


class JobKeywords(TypedDict, total=False):
    """What every decorator accepts."""

    name: str
    aliases: Sequence[str]
    queue: str
    priority: int
    host: str | Sequence[str]
    category: str
    attempts: int
    retry_in: Duration | Sequence[Duration]
    timeout: Duration
    isolated: bool
    concurrency: int
    ordered: bool
    rate: str
    keep: Duration
    sensitive: bool
    rerun_interrupted: bool


@dataclass(frozen=True, slots=True)
class JobOptions:
    """A job's options, with the app's defaults filled in."""

    queue: str = DEFAULT_QUEUE
    priority: int = 0
    host: tuple[str, ...] | None = None
    category: str | None = None
    attempts: int | None = None
    retry_in: tuple[timedelta, ...] | None = None
    timeout: timedelta | None = None
    isolated: bool = False
    concurrency: int | None = None
    ordered: bool = False
    rate: Rate | None = None
    keep: timedelta = DEFAULT_KEEP
    sensitive: bool = False
    rerun_interrupted: bool = True

    @property
    def limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None


JOB_OPTIONS: dict[str, validators.Parser] = {
    "queue": validators.name,
    "priority": validators.whole_number(),
    "host": validators.hosts,
    "category": validators.name,
    "attempts": validators.whole_number(1),
    "retry_in": validators.durations,
    "timeout": validators.positive_duration,
    "isolated": validators.flag,
    "concurrency": validators.whole_number(1),
    "ordered": validators.flag,
    "rate": parse_rate,
    "keep": parse_duration,
    "sensitive": validators.flag,
    "rerun_interrupted": validators.flag,
}


def _job_name(value: object) -> str:
    if (name := validators.name(value)).startswith(("@", "#")):
        raise ValueError(f"{name!r} begins with @ or #, which a job's name may not.")
    return name


JOB_IDENTITY: dict[str, validators.Parser] = {
    "name": _job_name,
    "aliases": lambda value: tuple(map(_job_name, validators.names(value))),
}
