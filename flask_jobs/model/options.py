"""How an option is declared, and the options of a job.

An option is a field of a record: `JobOptions`, `RunOptions` or `ScheduleFields`. The decorators,
config, the API, the commands and the schedule form all go by the `Option` in its annotation. Type
checkers cannot, so each record has a `TypedDict` of what may be passed, which a test compares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import datetime, timedelta
from typing import Annotated, Any, TypedDict, get_args

from flask_jobs.model.run_limits import Limit, parse_limits
from flask_jobs.model.values import codec, validators
from flask_jobs.timing import Duration, Rate, parse_duration, parse_rate

DEFAULT_QUEUE = "default"
DEFAULT_KEEP = timedelta(days=7)


@dataclass(frozen=True, eq=False, slots=True)
class Option:
    """How to read one option, and how to offer it to people. It is a `validators.Parser`."""

    parse: validators.Parser
    help: str = ""
    """Without it, the commands do not offer the option."""
    _: KW_ONLY
    label: str = ""
    """Without it, the schedule form does not offer the option."""
    example: str = ""
    choices: Mapping[str, str] | None = None
    """What each of its values means."""
    is_published: bool = False
    """Whether a process that lacks the job's code needs this option of the job."""

    def __call__(self, value: object) -> Any:
        return self.parse(value)

    @property
    def is_flag(self) -> bool:
        return self.parse is validators.flag

    @property
    def takes_moment(self) -> bool:
        return self.parse in (validators.moment, validators.duration_or_moment, _deadline)


def options_of(record: Any) -> dict[str, Option]:
    """The `Option` of each field of a dataclass, by name."""
    return {field.name: get_args(field.type)[1] for field in fields(record)}


def parse_meta(value: object) -> Any:
    return codec.decode(codec.encode(validators.mapping(value), "meta"))


def _deadline(value: object) -> timedelta | datetime:
    is_moment = isinstance(value, datetime)
    return validators.moment(value) if is_moment else validators.positive_duration(value)


@dataclass(frozen=True, slots=True)
class JobOptions:
    """A job's options, with the app's defaults filled in."""

    queue: Annotated[str, Option(validators.name, is_published=True)] = DEFAULT_QUEUE
    priority: Annotated[int, Option(validators.whole_number(), is_published=True)] = 0
    host: Annotated[tuple[str, ...] | None, Option(validators.hosts, is_published=True)] = None
    category: Annotated[str | None, Option(validators.name, is_published=True)] = None
    attempts: Annotated[int | None, Option(validators.whole_number(1))] = None
    retry_in: Annotated[tuple[timedelta, ...] | None, Option(validators.durations)] = None
    timeout: Annotated[timedelta | None, Option(validators.positive_duration)] = None
    deadline: Annotated[timedelta | datetime | None, Option(_deadline, is_published=True)] = None
    isolated: Annotated[bool, Option(validators.flag)] = False
    concurrency: Annotated[int | None, Option(validators.whole_number(1), is_published=True)] = None
    ordered: Annotated[bool, Option(validators.flag, is_published=True)] = False
    rate: Annotated[Rate | None, Option(parse_rate)] = None
    limits: Annotated[tuple[Limit, ...], Option(parse_limits)] = ()
    keep_failed: Annotated[timedelta | None, Option(parse_duration, is_published=True)] = None
    keep: Annotated[timedelta, Option(parse_duration, is_published=True)] = DEFAULT_KEEP
    sensitive: Annotated[bool, Option(validators.flag, is_published=True)] = False
    rerun_interrupted: Annotated[bool, Option(validators.flag)] = True

    def for_each_run(self) -> dict[str, Any]:
        """Those that a run keeps in its `options`, since its job may be unknown when they apply."""
        given = {"deadline": self.deadline, "keep_failed": self.keep_failed}
        return validators.without_none(given)


class JobAndRunKeywords(TypedDict, total=False):
    """The options of a job that one run may override."""

    queue: str | None
    priority: int | None
    host: str | Sequence[str] | None
    category: str | None
    attempts: int | None
    timeout: Duration | None
    deadline: Duration | datetime | None
    keep: Duration | None
    keep_failed: Duration | None


class JobKeywords(JobAndRunKeywords, total=False):
    """What every decorator accepts."""

    name: str
    aliases: Sequence[str]
    retry_in: Duration | Sequence[Duration]
    isolated: bool
    concurrency: int
    ordered: bool
    rate: str
    limits: Sequence[Limit | str]
    sensitive: bool
    rerun_interrupted: bool


JOB_OPTIONS = options_of(JobOptions)


def as_for_jobs(name: str, help: str, **form: Any) -> Option:
    """The option of a run or schedule that overrides this one of the job."""
    return Option(JOB_OPTIONS[name].parse, help, **form)


def _job_name(value: object) -> str:
    if (name := validators.name(value)).startswith(("@", "#")):
        raise ValueError(f"{name!r} begins with @ or #, which a job's name may not.")
    return name


JOB_IDENTITY: dict[str, validators.Parser] = {
    "name": _job_name,
    "aliases": lambda value: tuple(map(_job_name, validators.names(value))),
}
