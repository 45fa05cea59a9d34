"""The options of a single run, which `using()` sets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict
from uuid import UUID

from flask_jobs.client.run import Run
from flask_jobs.model import codec, limits, validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.options import JOB_OPTIONS
from flask_jobs.timing import Duration, parse_duration


class RunKeywords(TypedDict, total=False):
    """What `using()` accepts."""

    delay: Duration | None
    at: datetime | None
    queue: str | None
    priority: int | None
    category: str | None
    key: str | int | UUID | None
    keep: Duration | None
    meta: dict[str, Any] | None
    name: str | None
    unique: bool
    after: Run | Iterable[Run] | None
    session: Any
    site: str | None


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
    meta: dict[str, Any] | None = None
    name: str | None = None
    unique: bool = False
    after: tuple[Run, ...] = ()
    session: Any = None
    site: str | None = None

    def updated(self, keywords: RunKeywords) -> Self:
        if of_the_job := keywords.keys() & JOB_OPTIONS.keys() - _PARSERS.keys():
            option = min(of_the_job)
            raise InvalidValue(option, f"it holds for all runs, so write @jobs.job({option}=...).")
        given = validators.without_none(validators.parse_fields(keywords, _PARSERS))
        if "meta" in given:
            given["meta"] = (self.meta or {}) | given["meta"]
        if "at" in given and "delay" in given:
            raise InvalidValue("at", "give either at or delay, not both.")
        if "at" in given or "delay" in given:
            given = {"at": None, "delay": None} | given
        return replace(self, **given)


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
    return validators.name(str(value) if isinstance(value, int | UUID) else value)


def _runs(value: Any) -> tuple[Run, ...]:
    found = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(run, Run) for run in found):
        raise ValueError("give the runs that enqueue returned, as in after=[first, second].")
    if len(found) > limits.DEPENDENCIES:
        raise ValueError(f"{len(found):,} runs is over the limit of {limits.DEPENDENCIES:,}.")
    return found


_PARSERS: dict[str, validators.Parser] = {
    **{shared: JOB_OPTIONS[shared] for shared in ("queue", "priority", "category", "keep")},
    "delay": parse_duration,
    "at": _moment,
    "key": _key,
    "meta": lambda value: codec.decode(codec.encode(validators.mapping(value), "meta")),
    "name": validators.name,
    "unique": validators.flag,
    "site": validators.base_url,
    "after": _runs,
    "session": lambda session: session,
}
