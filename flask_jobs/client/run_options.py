"""The options of a single run, which `using()` sets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Self, TypedDict
from uuid import UUID

from flask_jobs.client.run import Run
from flask_jobs.model import codec, limits, validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.options import JOB_OPTIONS
from flask_jobs.model.runs import RunRecord
from flask_jobs.timing import Duration, parse_duration


class RunKeywords(TypedDict, total=False):
    """What `using()` accepts."""

    delay: Duration | None
    at: datetime | None
    queue: str | None
    priority: int | None
    host: str | Sequence[str] | None
    timeout: Duration | None
    attempts: int | None
    expires: Duration | datetime | None
    debounce: Duration | None
    category: str | None
    key: str | int | UUID | None
    keep: Duration | None
    meta: dict[str, Any] | None
    name: str | None
    unique: bool
    after: Run | str | Iterable[Run | str] | None
    when: str | None
    session: Any
    site: str | None


@dataclass(frozen=True, slots=True)
class RunOptions:
    """What `using()` was given. None leaves the choice to the job."""

    delay: timedelta | None = None
    at: datetime | None = None
    queue: str | None = None
    priority: int | None = None
    host: tuple[str, ...] | None = None
    timeout: timedelta | None = None
    attempts: int | None = None
    expires: timedelta | datetime | None = None
    debounce: timedelta | None = None
    category: str | None = None
    key: str | None = None
    keep: timedelta | None = None
    meta: dict[str, Any] | None = None
    name: str | None = None
    unique: bool = False
    after: tuple[RunRecord, ...] = ()
    when: str = "succeeded"
    session: Any = None
    site: str | None = None

    def updated(self, keywords: RunKeywords) -> Self:
        if of_the_job := keywords.keys() & (JOB_OPTIONS.keys() - _PARSERS.keys()):
            option = min(of_the_job)
            raise InvalidValue(option, f"it holds for all runs, so write @jobs.job({option}=...).")
        given = validators.without_none(validators.parse_fields(keywords, _PARSERS))
        if "meta" in given:
            given["meta"] = (self.meta or {}) | given["meta"]
        if len(starts := [option for option in _STARTS if option in given]) > 1:
            raise InvalidValue(starts[0], f"give either {starts[0]} or {starts[1]}, not both.")
        if starts:
            given = dict.fromkeys(_STARTS) | given
        return replace(self, **given)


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


_STARTS = ("at", "delay", "debounce")
_OF_THE_JOB_TOO = ("queue", "priority", "host", "category", "keep", "timeout", "attempts")
_PARSERS: dict[str, validators.Parser] = {
    **{shared: JOB_OPTIONS[shared] for shared in _OF_THE_JOB_TOO},
    "expires": validators.duration_or_moment,
    "debounce": validators.positive_duration,
    "delay": parse_duration,
    "at": validators.moment,
    "key": validators.key,
    "meta": lambda value: codec.decode(codec.encode(validators.mapping(value), "meta")),
    "name": validators.name,
    "unique": validators.flag,
    "site": validators.base_url,
    "after": _runs,
    "when": validators.choice(["succeeded", "finished"]),
    "session": lambda session: session,
}
