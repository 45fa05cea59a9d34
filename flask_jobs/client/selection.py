"""The runs that match some filters: paging through them, counting and grouping them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.failures import PATTERN_DIGITS, FailureCount, groups
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.matching import Match, as_text
from flask_jobs.model.runs import QUEUED_STAGES, Stage, State
from flask_jobs.model.values import codec, plain_data, typed_input, validators
from flask_jobs.store import failures, search, workers
from flask_jobs.store.search import RunFilter
from flask_jobs.timing import stored_zone

_MOST_SCANS, _MOST_SCANS_FOR_TEXT = 5, 25
"""Stretches of an index that one page may search."""
_MOST_COUNTED = 10_000
_SECONDS_TO_MARK_FAILURES = 5
_PARSERS: dict[str, validators.Parser] = {
    "state": validators.choice(dict.fromkeys([*State, *Stage])),
    **dict.fromkeys(["job", "queue", "category", "name", "schedule"], validators.name),
    "parent": lambda given: validators.name(getattr(given, "id", given)).lower(),
    "parent_step": validators.whole_number(1),
    "key": validators.key,
    **dict.fromkeys(["search", "error", "failure", "waiting_for"], validators.name),
}
_MAY_BE_MASKED = ("name", "category", "key", "waiting_for")
FILTERS = (*_PARSERS, "since", "argument", "meta")


@dataclass(frozen=True, slots=True)
class Failures:
    largest: list[tuple[FailureCount, Run]]
    """Each of the largest groups, with its newest run."""
    groups: int
    runs: int
    """In all the groups."""


class Selection:
    """The runs that match some of `FILTERS`, below the id `before` if one is given.

    Filters that an operator has typed are text, and never match hidden data.
    """

    def __init__(
        self,
        client: Client,
        filters: Mapping[str, object],
        before: str | None = None,
        *,
        is_typed: bool = False,
    ) -> None:
        self.client = client
        if not is_typed and filters.get("argument", ...) is None:
            raise InvalidValue(
                "argument", "None could mean that value, or any. Leave it out for any."
            )
        parsers = _PARSERS | {"since": partial(_since, client.settings.timezone)}
        parsers["argument"] = validators.key if is_typed else _as_stored
        parsers["meta"] = _typed_meta if is_typed else _meta
        given = validators.without_none(validators.parse_fields(filters, parsers))
        self.filters: dict[str, Any] = dict(given)
        """As they can go into a link, so `since` stays as it was typed."""
        if "since" in given:
            self.filters["since"] = filters["since"]
        if is_typed and "meta" in given:
            self.filters["meta"] = _meta_as_typed(given["meta"])
        match = Match(
            given.pop("argument", None),
            given.pop("meta", {}),
            is_typed,
            given.get("search"),
            given.get("error"),
            [given[name] for name in _MAY_BE_MASKED if is_typed and name in given],
        )
        jobs = known_jobs(client) if match else {}
        job = given.pop("job", None)
        state = given.pop("state", State.FAILED if "failure" in given else None)
        stages = [state] if state else []
        if state == State.QUEUED:
            stages = list(QUEUED_STAGES)
        elif "waiting_for" in given and not state:
            stages = [Stage.LATER, Stage.BLOCKED]
        if failure := given.get("failure"):
            given["failure"] = failure[:PATTERN_DIGITS]
            given["failure_values"] = failure[PATTERN_DIGITS:] or None
        if before:
            given["before"] = validators.parse_value("before", before, validators.name).lower()
        self.where = RunFilter(
            jobs=client.catalog.names_of(job) if job else (),
            stages=list(map(str, stages)),
            fragments=match.fragments(),
            check=(lambda run: match.accepts(run, jobs.get(run.job))) if match else None,
            **given,
        )
        self._most_scans = _MOST_SCANS_FOR_TEXT if self.where.reads_each_run else _MOST_SCANS

    def page(self, limit: int, *, to_the_end: bool = False) -> tuple[list[Run], str | None]:
        """The newest, and the `before` of the next page.

        Unless it searches `to_the_end`, a page may be short and not the last.
        """
        most = None if to_the_end else self._most_scans
        ids: list[str] = []
        before = None
        for found, floor in islice(scans(self.client, self.where, limit), most):
            ids += found
            before = ids[limit - 1] if len(ids) > limit else floor
            if len(ids) >= limit:
                break
        return self._load(ids[:limit]), before

    def count_from(self, before: str) -> tuple[int, bool]:
        """How many match below an id, within the work of a page, and whether that is all."""
        total, where = 0, replace(self.where, before=before)
        for found, floor in islice(scans(self.client, where, search.STRETCH), self._most_scans):
            total += len(found)
            if floor is None:
                return total, True
            if total >= _MOST_COUNTED:
                break
        return total, False

    def newest(self, limit: int) -> list[Run]:
        """The newest, however far back they have to be looked for."""
        return self.page(limit, to_the_end=True)[0]

    def size(self) -> int:
        return count_matching(self.client, self.where)

    def failures(self, limit: int) -> Failures:
        """The failed ones, grouped by job and error. Within one group, each text is a group."""
        database, deadline = self.client.database, clock.monotonic() + _SECONDS_TO_MARK_FAILURES
        while database.read(failures.has_unmarked) and clock.monotonic() < deadline:
            database.write(failures.mark_batch)
        if self.where.reads_each_run:
            where = replace(self.where, stages=[Stage.FAILED.value])
            pages = (found for found, _ in scans(self.client, where, search.STRETCH) if found)
            errors = [e for ids in pages for e in database.read(failures.count_errors_of, ids)]
        else:
            errors = database.read(failures.count_errors, replace(self.where, stages=()))
        found = groups(errors, by_text=bool(self.where.failure))
        latest = {run.id: run for run in self._load([group.latest for group in found[:limit]])}
        largest = [(group, latest[group.latest]) for group in found if group.latest in latest]
        return Failures(largest, len(found), sum(group.runs for group in found))

    def _load(self, ids: list[str]) -> list[Run]:
        found = self.client.database.read(search.in_full, ids) if ids else []
        return [Run(self.client, record) for record in found]


def known_jobs(client: Client) -> dict[str, JobInfo]:
    """This app's jobs, and those that only other releases have, by each of their names."""
    releases = client.database.read(workers.releases).values()
    published = {name: job for release in releases for name, job in release.job_infos().items()}
    return {**published, **client.catalog.jobs}


def _as_stored(value: object) -> Any:
    plain = value if type(value) in (str, int) else plain_data.to_plain(value)
    return codec.decode(codec.encode(plain, "the value to look for"))


def _meta(given: object) -> dict[str, Any]:
    if not (entries := validators.mapping(given)):
        raise ValueError('give at least one entry, such as {"tenant": 42}.')
    return {key: _as_stored(value) for key, value in entries.items()}


def _typed_meta(given: str | list[str]) -> dict[str, str]:
    """One or more of `tenant=42` and `{"tenant": 42}`."""
    entries: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given:
        key, _, value = text.partition("=")
        is_json = text.lstrip().startswith("{")
        for name, item in (_meta(text) if is_json else {key.strip(): value.strip()}).items():
            if not (name and (shown := as_text(item)) and shown.isprintable()):
                raise ValueError(f"{text!r:.60} is not a name and a value, such as tenant=42.")
            if entries.setdefault(validators.name(name), shown) != shown:
                raise ValueError(f"{name!r} is given twice.")
    return entries


def _meta_as_typed(entries: dict[str, str]) -> str:
    (key, value), *more = entries.items()
    is_simple = not more and "=" not in key and not key.startswith("{")
    return f"{key}={value}" if is_simple else json.dumps(entries, ensure_ascii=False)


def _since(zone: str, given: object) -> timedelta | datetime:
    if isinstance(given, str):
        return typed_input.read_since(given, datetime.now(stored_zone(zone)))
    return validators.duration_or_moment(given)


def count_matching(client: Client, where: RunFilter) -> int:
    if where.reads_each_run:
        return sum(len(found) for found, _ in scans(client, where, search.STRETCH))
    return client.database.read(search.count, where)


def scans(client: Client, where: RunFilter, size: int) -> Iterator[tuple[list[str], str | None]]:
    """Each `search.scan`, from the newest run to the oldest."""
    while True:
        found, before = client.database.read(search.scan, where, size)
        yield found, before
        if before is None:
            return
        where = replace(where, before=before)
