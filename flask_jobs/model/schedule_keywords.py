"""What type checkers know of the keywords that make or change a schedule."""

from collections.abc import Mapping, Sequence
from datetime import date, time
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

from flask_jobs.model.options import JobKeywords
from flask_jobs.model.schedules import Named
from flask_jobs.timing import Duration


class ScheduleKeywords(JobKeywords, total=False):
    """What the decorators that make a schedule accept."""

    schedule_name: str
    title: str
    start: date | str
    end: date | str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    timezone: str | ZoneInfo
    enabled: bool
    run_on_start: bool
    keep_last: int
    catch_up: str
    catch_up_limit: int
    grace: Duration
    overlap: str
    expect_within: Duration


class ScheduleChanges(TypedDict, total=False):
    """What `jobs.schedules.save` accepts. None clears a field."""

    job: str | Named
    every: Duration | None
    starting_at: str | time | None
    delay: Duration | None
    cron: str | None
    on: str | None
    title: str | None
    start: date | str | None
    end: date | str | None
    queue: str | None
    priority: int | None
    host: str | Sequence[str] | None
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    timezone: str | ZoneInfo | None
    enabled: bool | None
    run_on_start: bool | None
    keep_last: int | None
    catch_up: str | None
    catch_up_limit: int | None
    grace: Duration | None
    overlap: str | None
    expect_within: Duration | None
    attempts: int | None
    retry_in: Duration | Sequence[Duration] | None
