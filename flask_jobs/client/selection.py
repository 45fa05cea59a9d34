"""The runs that match some filters: paging through them, and changing them all."""

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import chain, islice
from typing import Any

from flask_jobs.client.after_commit import after_commit, finish_fan_outs
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.model import validators
from flask_jobs.model.runs import QUEUED_STAGES, Stage, State
from flask_jobs.store import changes, pruning, search
from flask_jobs.store.search import Match, RunFilter

FAILURES_GROUPED = 500
_BATCH = 200
_MOST_SCANS = 5
"""Stretches of an index that one page or count may search."""
_NUMBERED_WORD = re.compile(r"\b[^\W\d]*\d\w*")


def _since(given: object) -> timedelta | datetime:
    is_date = isinstance(given, str) and re.match(r"\s*\d{4}-", given)
    return validators.duration_or_moment(
        datetime.fromisoformat(str(given).strip()) if is_date else given
    )


FILTERS: dict[str, validators.Parser] = {
    "state": validators.choice(dict.fromkeys([*State, *Stage])),
    **dict.fromkeys(["job", "queue", "category", "name", "schedule", "failure"], validators.name),
    "parent": lambda given: validators.name(getattr(given, "id", given)).lower(),
    "key": validators.key,
    "since": _since,
}


class Command(StrEnum):
    RETRY = "retry"
    CANCEL = "cancel"
    DISCARD = "discard"

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages at which it applies to a run."""
        return {
            Command.RETRY: (*changes.RETRYABLE, Stage.LATER),
            Command.CANCEL: (*QUEUED_STAGES, Stage.RUNNING),
            Command.DISCARD: (*changes.RETRYABLE, Stage.SUCCEEDED),
        }[self]


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """Failed runs of one job whose errors differ only in their numbers and ids."""

    failure: str
    """The value of the filter that picks them out."""
    count: int
    latest: Run


class Selection:
    """The runs that match some of `FILTERS`, below the id `before` if one is given."""

    def __init__(self, client: Client, filters: Mapping[str, object], before: str | None) -> None:
        self._client = client
        self._before = (
            validators.parse_value("before", before, validators.name).lower() if before else None
        )
        given = validators.without_none(validators.parse_fields(filters, FILTERS))
        self.filters: dict[str, Any] = given | (
            {"since": filters["since"]} if "since" in given else {}
        )
        """As they can go into a link."""
        job, state = given.pop("job", None), given.pop("state", None)
        self._failure = given.pop("failure", None)
        stages = QUEUED_STAGES if state == State.QUEUED else [state] if state else []
        self._where = RunFilter(
            jobs=client.catalog.names_of(job) if job else (), stages=list(map(str, stages)), **given
        )

    def page(self, limit: int) -> tuple[list[Run], str | None]:
        """The newest, and the `before` of the next page. A page may be short and not the last."""
        found, before = self._gather(self._where, limit)
        return self._load([match.id for match in found]), before

    def newest(self, limit: int) -> list[Run]:
        """The newest, however far back they have to be looked for."""
        matches = chain.from_iterable(found for found, _ in self._scans(self._where, limit))
        return self._load([match.id for match in islice(matches, limit)])

    def size(self) -> int:
        return self._client.database.read(search.count, self._where)

    def count(self, command: Command, cap: int) -> tuple[int, bool]:
        """How many the command applies to, and whether there may be more."""
        where = self._subject_to(command)
        found, before = self._gather(where, cap) if where.stages else ([], None)
        return len(found), before is not None

    def apply(self, command: Command, seconds: float) -> tuple[int, bool]:
        """Apply a command for about so long. Returns the count, and whether it got to the end."""
        where = self._subject_to(command)
        began = time.monotonic()
        batches, is_complete = [], True
        for found, before in self._scans(where, _BATCH) if where.stages else ():
            batches += [[match.id for match in found]] if found else []
            if before and time.monotonic() > began + seconds / 2:
                is_complete = False
                break
        if command is not Command.RETRY:  # Retries go oldest first, and so after their parents.
            batches.reverse()
        count = 0
        while batches:
            count += self._apply_to(command, batches.pop())
            if batches and time.monotonic() > began + seconds:
                return count, False
        return count, is_complete

    def failure_groups(self, limit: int) -> list[FailureGroup]:
        """The largest groups among the newest failed runs."""
        groups: dict[tuple[str, str], list[str]] = {}
        failed = replace(self._where, stages=[Stage.FAILED.value])
        for match in self._gather(failed, FAILURES_GROUPED, with_errors=True)[0]:
            groups.setdefault(self._group_key(match), []).append(match.id)
        largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:limit]
        latest = {run.id: run for run in self._load([ids[0] for _, ids in largest])}
        return [
            FailureGroup(_digest(group_key), len(ids), latest[ids[0]])
            for group_key, ids in largest
            if ids[0] in latest
        ]

    def _subject_to(self, command: Command) -> RunFilter:
        default = [Stage.FAILED] if command is Command.RETRY else command.stages
        stages = [str(s) for s in command.stages if s in (self._where.stages or default)]
        return replace(self._where, stages=stages)

    def _gather(
        self, where: RunFilter, limit: int, *, with_errors: bool = False
    ) -> tuple[list[Match], str | None]:
        gathered: list[Match] = []
        size = max(limit, _BATCH) if self._failure else limit
        scans = self._scans(where, size, with_errors=with_errors)
        for number, (found, before) in enumerate(scans, start=1):
            gathered += found
            if len(gathered) > limit:
                return gathered[:limit], gathered[limit - 1].id
            if len(gathered) == limit or number == _MOST_SCANS:
                return gathered, before
        return gathered, None

    def _scans(
        self, where: RunFilter, size: int, *, with_errors: bool = False
    ) -> Iterator[tuple[list[Match], str | None]]:
        before = self._before
        while True:
            found, before = self._client.database.read(
                search.scan, where, size, before, with_errors=with_errors or bool(self._failure)
            )
            if self._failure:
                found = [g for g in found if _digest(self._group_key(g)) == self._failure]
            yield found, before
            if before is None:
                return

    def _group_key(self, match: Match) -> tuple[str, str]:
        """The job and error that a group shares. A sensitive run's error must not be guessable."""
        job = self._client.catalog.jobs.get(match.job)
        is_hidden = match.sensitive or (job and job.options.sensitive)
        error = "" if is_hidden else _NUMBERED_WORD.sub("#", match.error or "")
        return job.name if job else match.job, error

    def _load(self, ids: list[str]) -> list[Run]:
        found = self._client.database.read(search.in_full, ids) if ids else []
        return [Run(self._client, record) for record in found]

    def _apply_to(self, command: Command, ids: list[str]) -> int:
        if command is Command.DISCARD:
            return self._client.database.write(pruning.delete, ids)
        change = changes.retry if command is Command.RETRY else changes.cancel
        after_commit(self._client, changed := self._client.database.write(change, ids))
        return len(changed) + finish_fan_outs(self._client, changed)


def _digest(group_key: tuple[str, str]) -> str:
    """Stands for a group in URLs, to keep error text out of them."""
    return hashlib.sha256("\n".join(group_key).encode()).hexdigest()[:16]
