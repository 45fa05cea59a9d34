"""The fields of a schedule, and the keywords that make or change one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from enum import StrEnum
from typing import Annotated, Any, Protocol, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from flask_jobs.model.options import JobKeywords, Option, as_for_jobs, parse_meta
from flask_jobs.model.values import validators
from flask_jobs.timing import (
    CatchUp,
    Cron,
    Duration,
    parse_bound,
    parse_duration,
    parse_time_of_day,
    parse_zone,
)


class Overlap(StrEnum):
    """What a slot does when the schedule's last run is still going."""

    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"


class Named(Protocol):
    """A job or a schedule, either of which stands for its name."""

    @property
    def name(self) -> str: ...


def name_of(given: object) -> object:
    # A `StrEnum` member has a `name` too, but stands for its value.
    return given if isinstance(given, str) else getattr(given, "name", given)


def _jobs(given: Any) -> tuple[str, ...]:
    many = given if isinstance(given, str | list | tuple | set) else [given]
    if not (names := validators.names(many if isinstance(many, str) else [*map(name_of, many)])):
        raise ValueError("give at least one job, or leave it out to hear of all.")
    return tuple(sorted(names))


def _one_of(choices: Mapping[Any, str], help: str, label: str) -> Option:
    return Option(validators.choice(choices), help, label=label, choices=choices)


@dataclass(frozen=True, eq=False, repr=False)
class ScheduleFields:
    """What code, config and operators can set. None leaves the choice to the job."""

    job: Annotated[
        str,
        Option(lambda job: validators.name(name_of(job)), "The job that it runs.", label="Job"),
    ]
    every: Annotated[
        timedelta | None,
        Option(
            validators.positive_duration,
            "An interval, such as 90s, 1h 30m or 1d.",
            label="Every",
            example="10m",
        ),
    ] = None
    starting_at: Annotated[
        time | None,
        Option(
            parse_time_of_day,
            "The time of day at which the interval starts. Optional.",
            label="Starting at",
            example="02:30",
        ),
    ] = None
    delay: Annotated[
        timedelta | None,
        Option(
            parse_duration,
            "A wait before the interval's first slot. Optional.",
            label="First delay",
            example="5m",
        ),
    ] = None
    cron: Annotated[
        str | None,
        Option(
            lambda line: Cron(line).expression,
            "Minute, hour, day, month and weekday. Seconds may come first.",
            label="Cron line",
            example="30 2 * * mon-fri",
        ),
    ] = None
    on: Annotated[
        str | None,
        Option(
            validators.name,
            "An event that makes a run each time the app emits it.",
            label="Run on event",
            example="order.paid",
        ),
    ] = None
    of: Annotated[tuple[str, ...] | None, Option(_jobs, "For a run's end: only of these jobs.")] = (
        None
    )
    title: Annotated[
        str | None,
        Option(
            validators.name,
            "What the admin pages call it.",
            label="Title",
            example="Nightly report",
        ),
    ] = None
    start: Annotated[
        date | None,
        Option(
            parse_bound,
            "No run before this date or time. Optional.",
            label="Start",
            example="2030-01-31 09:00",
        ),
    ] = None
    end: Annotated[
        date | None,
        Option(
            parse_bound,
            "No run after it. A date counts in full.",
            label="End",
            example="2030-12-31",
        ),
    ] = None
    queue: Annotated[str | None, as_for_jobs("queue", "By default, the job's.", label="Queue")] = (
        None
    )
    priority: Annotated[
        int | None,
        as_for_jobs(
            "priority", "Higher starts first. By default, the job's.", label="Priority", example="0"
        ),
    ] = None
    host: Annotated[
        tuple[str, ...] | None,
        as_for_jobs(
            "host",
            "Only workers on these, with commas between.",
            label="Hosts",
            example="web-1, web-2",
        ),
    ] = None
    args: Annotated[
        list[Any],
        Option(
            validators.sequence,
            "A JSON list. A value that may be a secret is masked.",
            label="Arguments",
            example='[42, "text"]',
        ),
    ] = field(default_factory=list)
    kwargs: Annotated[
        dict[str, Any],
        Option(
            validators.mapping,
            "A JSON object. A mask that you leave keeps its value.",
            label="Keyword arguments",
            example='{"limit": 10}',
        ),
    ] = field(default_factory=dict)
    key: Annotated[
        str | None, Option(validators.key, "The key of its runs.", label="Key", example="acme")
    ] = None
    meta: Annotated[
        dict[str, Any], Option(parse_meta, "The meta of its runs, as a JSON object.", label="Meta")
    ] = field(default_factory=dict)
    timezone: Annotated[
        str,
        Option(
            lambda zone: parse_zone(zone).key,
            "Such as Asia/Tokyo. For cron lines and times of day.",
            label="Time zone",
        ),
    ] = "UTC"
    enabled: Annotated[bool, Option(validators.flag, "true or false.", label="Enabled")] = True
    run_on_start: Annotated[
        bool,
        Option(
            validators.flag,
            "true to run at each start of the app too.",
            label="Also run when the app starts",
        ),
    ] = False
    retry_in: Annotated[
        tuple[timedelta, ...] | None,
        as_for_jobs(
            "retry_in",
            "One wait, or several with commas between.",
            label="Retry interval",
            example="1m, 10m",
        ),
    ] = None
    attempts: Annotated[
        int | None,
        as_for_jobs("attempts", "For each run. By default, the job's.", label="Attempts"),
    ] = None
    catch_up: Annotated[
        str,
        _one_of(
            {
                CatchUp.ONCE: "One run for all of them",
                CatchUp.ALL: "A run for each, in order",
                CatchUp.SKIP: "No run",
            },
            "After a time when no worker was live.",
            "Missed slots",
        ),
    ] = CatchUp.ONCE.value
    catch_up_limit: Annotated[
        int, Option(validators.whole_number(1, 10_000), "How many missed slots 'all' makes up for.")
    ] = 100
    grace: Annotated[timedelta, Option(parse_duration, "How late a slot may be under 'skip'.")] = (
        timedelta(minutes=1)
    )
    overlap: Annotated[
        str,
        _one_of(
            {
                Overlap.SKIP: "Skip the slot",
                Overlap.QUEUE: "Wait for it to end",
                Overlap.ALLOW: "Run alongside it",
            },
            "When the last run is still going.",
            "Overlap",
        ),
    ] = Overlap.SKIP.value
    expect_within: Annotated[
        timedelta | None,
        Option(
            validators.positive_duration,
            "The health check fails if the last success is older.",
            label="Expect a success within",
            example="25h",
        ),
    ] = None
    keep_last: Annotated[
        int,
        Option(
            validators.whole_number(1, 100_000),
            "A number of runs. Failed ones stay 90 days.",
            label="History to keep",
            example="100",
        ),
    ] = 100


class _OwnKeywords(TypedDict, total=False):
    """The fields that are neither the trigger nor an option of the job."""

    title: str | None
    start: date | str | None
    end: date | str | None
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    key: str | int | UUID | None
    meta: Mapping[str, Any] | None
    of: str | Named | Sequence[str | Named] | None
    timezone: str | ZoneInfo | None
    enabled: bool | None
    run_on_start: bool | None
    keep_last: int | None
    catch_up: str | None
    catch_up_limit: int | None
    grace: Duration | None
    overlap: str | None
    expect_within: Duration | None


class ScheduleKeywords(JobKeywords, _OwnKeywords, total=False):
    """What the decorators that make a schedule accept."""

    schedule_name: str


class ScheduleChanges(_OwnKeywords, total=False):
    """What `jobs.schedules.save` accepts. None clears a field."""

    job: str | Named
    every: Duration | None
    starting_at: str | time | None
    delay: Duration | None
    cron: str | None
    on: str | None
    queue: str | None
    priority: int | None
    host: str | Sequence[str] | None
    attempts: int | None
    retry_in: Duration | Sequence[Duration] | None
