"""`jobs.runs`: finding runs, and steering many at once."""

import builtins
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.model import limits, values
from flask_jobs.model.runs import QUEUED_STAGES, RunRecord, Stage, State
from flask_jobs.store import changes, pruning, runs
from flask_jobs.store.runs import RunFilter
from flask_jobs.store.transaction import Transaction

_BATCH = 200
_UNFINISHED = (*QUEUED_STAGES, Stage.RUNNING)
_STATE = values.choice(dict.fromkeys([*State, *Stage]))


class Matching(TypedDict, total=False):
    """Which runs are meant. What is left out, or None, matches all."""

    job: object
    """A job, or its name."""
    state: str | None
    """A state, or one of the three kinds of queued: "ready", "later" and "blocked"."""
    queue: str | None
    schedule: str | None
    category: str | None
    name: str | None


class Runs:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, run_id: str) -> Run | None:
        """The run with this id, or None."""
        run_id = run_id.strip().lower()
        record = self._client.database.read(runs.get, run_id) if values.is_name(run_id) else None
        return Run(self._client, record) if record else None

    def find(self, name: str) -> Run | None:
        """The newest run with this name, or None."""
        is_possible = name.strip() and values.is_name(name.strip())
        return next(iter(self.list(name=name, limit=1)), None) if is_possible else None

    def list(
        self, *, limit: int = 100, before: Run | str | None = None, **matching: Unpack[Matching]
    ) -> builtins.list[Run]:
        """Matching runs, newest first. For the next page, pass the last one as `before`."""
        limit = values.parse_value("limit", limit, values.whole_number(1, limits.PAGE_SIZE))
        cursor = before.id if isinstance(before, Run) else before
        cursor = cursor and values.parse_value("before", cursor, values.name)
        found = self._client.database.read(runs.newest, self._filter(matching), limit, cursor)
        return [Run(self._client, record) for record in found]

    def retry_all(self, **matching: Unpack[Matching]) -> int:
        """Retry the matching runs, and count them. With no `state`, that is the failed ones."""
        stages = (*changes.RETRYABLE, Stage.LATER) if matching.get("state") else (Stage.FAILED,)
        return self._steer(changes.retry, self._batches(matching, stages))

    def cancel_all(self, **matching: Unpack[Matching]) -> int:
        """Cancel the matching runs that have not finished, and count them."""
        return self._steer(changes.cancel, self._batches(matching, _UNFINISHED))

    def discard_all(self, **matching: Unpack[Matching]) -> int:
        """Delete the matching runs that have finished, and count them."""
        batches = self._batches(matching, [s for s in Stage if s not in _UNFINISHED])
        return sum(self._client.database.write(pruning.delete, ids) for ids in batches)

    def _steer(
        self,
        command: Callable[[Transaction, Sequence[str]], builtins.list[RunRecord]],
        batches: Iterator[builtins.list[str]],
    ) -> int:
        count = 0
        for ids in batches:
            changed = self._client.database.write(command, ids)
            self._client.tell(changed)
            count += len(changed)
        return count

    def _batches(self, matching: Matching, stages: Sequence[str]) -> Iterator[builtins.list[str]]:
        where = self._filter(matching)
        where = replace(where, stages=[str(s) for s in stages if s in (where.stages or stages)])
        before = None
        while where.stages and (
            found := self._client.database.read(runs.newest, where, _BATCH, before)
        ):
            before = found[-1].id
            yield [run.id for run in found]

    def _filter(self, matching: Matching) -> RunFilter:
        given = dict(matching)
        given["job"] = getattr(given.get("job"), "name", given.get("job"))
        parsers = dict.fromkeys(Matching.__annotations__, values.name) | {"state": _STATE}
        fields = values.parse_fields(given, parsers)
        job, state = fields.pop("job"), fields.pop("state", None)
        stages = QUEUED_STAGES if state == State.QUEUED else [state] if state else []
        return RunFilter(
            jobs=self._client.catalog.names_of(job) if job else (),
            stages=[str(stage) for stage in stages],
            **fields,
        )
