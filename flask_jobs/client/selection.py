"""The runs that match some filters: paging through them, counting and grouping them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from typing import Any

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.model import moments, validators
from flask_jobs.model.failures import FailureCount
from flask_jobs.model.runs import QUEUED_STAGES, Stage, State
from flask_jobs.store import failures, search
from flask_jobs.store.search import RunFilter
from flask_jobs.timing import stored_zone

_MOST_SCANS, _MOST_SCANS_FOR_TEXT = 5, 25
"""Stretches of an index that one page may search."""
_SECONDS_TO_MARK_FAILURES = 5
_PARSERS: dict[str, validators.Parser] = {
    "state": validators.choice(dict.fromkeys([*State, *Stage])),
    **dict.fromkeys(["job", "queue", "category", "name", "schedule"], validators.name),
    "parent": lambda given: validators.name(getattr(given, "id", given)).lower(),
    "key": validators.key,
    **dict.fromkeys(["search", "error", "failure"], validators.name),
}
FILTERS = (*_PARSERS, "since")


@dataclass(frozen=True, slots=True)
class Failures:
    largest: list[tuple[FailureCount, Run]]
    """Each of the largest groups, with its newest run."""
    groups: int
    runs: int
    """In all the groups."""


class Selection:
    """The runs that match some of `FILTERS`, below the id `before` if one is given."""

    def __init__(
        self, client: Client, filters: Mapping[str, object], before: str | None = None
    ) -> None:
        self.client = client
        parsers = _PARSERS | {"since": partial(_since, client.settings.timezone)}
        given = validators.without_none(validators.parse_fields(filters, parsers))
        self.filters: dict[str, Any] = dict(given)
        """As they can go into a link, so `since` stays as it was typed."""
        if "since" in given:
            self.filters["since"] = filters["since"]
        job = given.pop("job", None)
        state = given.pop("state", State.FAILED if "failure" in given else None)
        stages = [state] if state else []
        if state == State.QUEUED:
            stages = list(QUEUED_STAGES)
        if before:
            given["before"] = validators.parse_value("before", before, validators.name).lower()
        jobs = client.catalog.jobs
        self.where = RunFilter(
            jobs=client.catalog.names_of(job) if job else (),
            stages=list(map(str, stages)),
            sensitive_jobs=[name for name in jobs if jobs[name].options.sensitive],
            **given,
        )

    def page(self, limit: int) -> tuple[list[Run], str | None]:
        """The newest, and the `before` of the next page. A page may be short and not the last."""
        most = _MOST_SCANS_FOR_TEXT if self.where.search or self.where.error else _MOST_SCANS
        ids: list[str] = []
        before = None
        for found, floor in islice(scans(self.client, self.where, limit), most):
            ids += found
            before = ids[limit - 1] if len(ids) > limit else floor
            if len(ids) >= limit:
                break
        return self._load(ids[:limit]), before

    def newest(self, limit: int) -> list[Run]:
        """The newest, however far back they have to be looked for."""
        ids = chain.from_iterable(found for found, _ in scans(self.client, self.where, limit))
        return self._load(list(islice(ids, limit)))

    def size(self) -> int:
        return self.client.database.read(search.count, self.where)

    def failures(self, limit: int) -> Failures:
        """The failed ones, grouped by job and error."""
        database, deadline = self.client.database, clock.monotonic() + _SECONDS_TO_MARK_FAILURES
        while database.read(failures.has_unmarked) and clock.monotonic() < deadline:
            database.write(failures.mark_batch)
        largest, *totals = database.read(failures.groups, replace(self.where, stages=()), limit)
        latest = {run.id: run for run in self._load([group.latest for group in largest])}
        return Failures([(g, latest[g.latest]) for g in largest if g.latest in latest], *totals)

    def _load(self, ids: list[str]) -> list[Run]:
        found = self.client.database.read(search.in_full, ids) if ids else []
        return [Run(self.client, record) for record in found]


def _since(zone: str, given: object) -> timedelta | datetime:
    if isinstance(given, str):
        return moments.read_since(given, datetime.now(stored_zone(zone)))
    return validators.duration_or_moment(given)


def scans(client: Client, where: RunFilter, size: int) -> Iterator[tuple[list[str], str | None]]:
    """Each `search.scan`, from the newest run to the oldest."""
    while True:
        found, before = client.database.read(search.scan, where, size)
        yield found, before
        if before is None:
            return
        where = replace(where, before=before)
