"""The options of a single run, which `using()` sets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Self
from uuid import UUID

from flask_jobs.client.run import Run
from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.options import (
    JOB_OPTIONS,
    JobAndRunKeywords,
    Option,
    as_for_jobs,
    options_of,
    parse_meta,
)
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values import validators
from flask_jobs.timing import Duration, parse_duration


def _runs(value: Any) -> tuple[RunRecord, ...]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    found = tuple(islice(value, limits.DEPENDENCIES + 1)) if is_many else (value,)
    if not all(isinstance(run, Run | str) for run in found):
        raise ValueError("give runs or their ids, as in after=[first, second].")
    if len(found) > limits.DEPENDENCIES:
        raise ValueError(f"that is over the limit of {limits.DEPENDENCIES:,} runs.")
    return tuple(map(_record_of, found))


def _record_of(run: Run | str) -> RunRecord:
    if isinstance(run, Run):
        return run._in_outbox or run.record
    return RunRecord(validators.name(run).lower(), "", "", "")


class RunKeywords(JobAndRunKeywords, total=False):
    """What `using()` accepts."""

    delay: Duration | None
    at: datetime | None
    debounce: Duration | None
    expires: Duration | datetime | None
    key: str | int | UUID | None
    name: str | None
    unique: bool
    once: str | int | UUID | None
    meta: dict[str, Any] | None
    after: Run | str | Iterable[Run | str] | None
    when: str | None
    session: Any
    site: str | None


@dataclass(frozen=True, slots=True)
class RunOptions:
    """What `using()` was given. None leaves the choice to the job."""

    delay: Annotated[
        timedelta | None, Option(parse_duration, "Start after this long, such as 10m.")
    ] = None
    at: Annotated[
        datetime | None,
        Option(
            validators.moment,
            "Start then, such as '2030-01-31 09:00' or 09:00. Without an offset, in JOBS_TIMEZONE.",
        ),
    ] = None
    debounce: Annotated[
        timedelta | None,
        Option(validators.positive_duration, "Start this long after the last of the same calls."),
    ] = None
    expires: Annotated[
        timedelta | datetime | None,
        Option(
            validators.duration_or_moment,
            "Skip it unless it has started within this long, or by this time.",
        ),
    ] = None
    queue: Annotated[str | None, as_for_jobs("queue", "Instead of the job's.")] = None
    priority: Annotated[int | None, as_for_jobs("priority", "Higher goes first.")] = None
    host: Annotated[
        tuple[str, ...] | None,
        as_for_jobs("host", "Only on this host. It may be given several times."),
    ] = None
    timeout: Annotated[
        timedelta | None, as_for_jobs("timeout", "For each attempt, instead of the job's.")
    ] = None
    deadline: Annotated[
        timedelta | datetime | None,
        as_for_jobs("deadline", "Fail unless it ends this long after it is due, or by this time."),
    ] = None
    attempts: Annotated[int | None, as_for_jobs("attempts", "Instead of the job's.")] = None
    category: Annotated[str | None, as_for_jobs("category", "A label to filter by.")] = None
    keep: Annotated[
        timedelta | None, as_for_jobs("keep", "How long to keep the run once it has finished.")
    ] = None
    keep_failed: Annotated[
        timedelta | None, as_for_jobs("keep_failed", "How long to keep the run if it fails.")
    ] = None
    key: Annotated[
        str | None, Option(validators.key, "What the job's concurrency and rate count by.")
    ] = None
    name: Annotated[
        str | None, Option(validators.name, "A name that no other unfinished run may have.")
    ] = None
    unique: Annotated[bool, Option(validators.flag, "Do nothing if the same call is waiting.")] = (
        False
    )
    once: Annotated[
        str | None, Option(validators.key, "Do nothing if a run of the job has had this key.")
    ] = None
    meta: Annotated[dict[str, Any] | None, Option(parse_meta)] = None
    after: Annotated[tuple[RunRecord, ...], Option(_runs)] = ()
    when: Annotated[str, Option(validators.choice(["succeeded", "finished"]))] = "succeeded"
    session: Annotated[Any, Option(lambda session: session)] = None
    site: Annotated[str | None, Option(validators.base_url)] = None

    def updated(self, keywords: RunKeywords) -> Self:
        if of_the_job := _ONLY_OF_JOBS.intersection(keywords):
            option = min(of_the_job)
            raise InvalidValue(option, f"it holds for all runs, so write @jobs.job({option}=...).")
        given = validators.without_none(validators.parse_fields(keywords, RUN_OPTIONS))
        if "meta" in given:
            given["meta"] = (self.meta or {}) | given["meta"]
        if len(starts := [option for option in _STARTS if option in given]) > 1:
            raise InvalidValue(starts[0], f"give either {starts[0]} or {starts[1]}, not both.")
        if starts:
            given = dict.fromkeys(_STARTS) | given
        return replace(self, **given)


RUN_OPTIONS = options_of(RunOptions)
_ONLY_OF_JOBS = JOB_OPTIONS.keys() - RUN_OPTIONS.keys()
_STARTS = ("at", "delay", "debounce")
