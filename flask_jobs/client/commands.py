"""Retrying, cancelling and discarding all the runs of a selection."""

import math
import time
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

from flask_jobs.client.after_commit import after_commit, finish_fan_outs
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.client.selection import Selection, scans
from flask_jobs.model.errors import Refused
from flask_jobs.model.runs import QUEUED_STAGES, RunRecord, Stage, new_id
from flask_jobs.store import changes, pruning, search
from flask_jobs.store.search import RunFilter
from flask_jobs.store.transaction import Transaction

_BATCH = 200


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

    @property
    def results(self) -> tuple[Stage, ...]:
        """The stages at which it leaves a run, or to which the run soon goes on."""
        return {
            Command.RETRY: (*QUEUED_STAGES, Stage.RUNNING, Stage.SUCCEEDED),
            Command.CANCEL: (Stage.CANCELLED,),
            Command.DISCARD: (),
        }[self]

    def apply_to(self, run: Run) -> bool:
        acts = {Command.RETRY: run.retry, Command.CANCEL: run.cancel, Command.DISCARD: run.discard}
        return acts[self]()


class Counted(NamedTuple):
    """The count that an operator confirmed. Runs that match only later are left alone."""

    before: str
    at: float
    runs: int

    def __str__(self) -> str:
        return f"{self.before}_{self.at!r}_{self.runs}"

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            before, at, runs = text.split("_")
            return cls(before, float(at), int(runs))
        except ValueError:
            raise ValueError("pass on unchanged the value that came with the count.") from None


@dataclass(slots=True)
class Applied:
    """What a command did."""

    changed: int = 0
    stopping: int = 0
    """Those that are running, and were only asked to stop."""
    followed: int = 0
    """Followers and children that changed with them."""
    refused: list[str] = field(default_factory=list)
    """The ids of those that matched, and that it could not change."""
    gone: int = 0
    """Those that were counted, and no longer matched."""
    is_complete: bool = True

    @property
    def total(self) -> int:
        return self.changed + self.stopping + self.followed


def count(selection: Selection, command: Command) -> Counted:
    before = new_id()
    where = replace(_subject_to(selection, command), before=before)

    def read(db: Transaction) -> Counted:
        runs = search.count(db, replace(where, until=db.now)) if where.stages else 0
        return Counted(before, db.now, runs)

    return selection.client.database.read(read)


def apply(
    selection: Selection,
    command: Command,
    counted: Counted | None = None,
    seconds: float = math.inf,
) -> Applied:
    """Apply a command to the selection, and stop early after about `seconds`."""
    where, began = _subject_to(selection, command), time.monotonic()
    if counted:
        where = replace(where, before=counted.before, until=counted.at)
    newest_first: list[str] = []
    applied = Applied()
    for found, before in scans(selection.client, where, _BATCH) if where.stages else ():
        newest_first += found
        if before and time.monotonic() > began + seconds / 2:
            applied.is_complete = False
            break
    matching = len(newest_first)
    if counted and matching > counted.runs:
        raise Refused(f"{matching:,} runs match now, not {counted.runs:,}. Count them again.")
    if counted and applied.is_complete:
        applied.gone = counted.runs - matching
    _apply_in_batches(selection.client, command, where, newest_first, applied, began + seconds)
    return applied


def apply_to_runs(client: Client, command: Command, ids: list[str]) -> Applied:
    """Apply a command to these runs, whatever their stages."""
    _apply_in_batches(client, command, RunFilter(), ids, applied := Applied(), math.inf)
    return applied


def _subject_to(selection: Selection, command: Command) -> RunFilter:
    default = [Stage.FAILED] if command is Command.RETRY else command.stages
    stages = [str(s) for s in command.stages if s in (selection.where.stages or default)]
    return replace(selection.where, stages=stages)


def _apply_in_batches(
    client: Client,
    command: Command,
    where: RunFilter,
    ids: list[str],
    applied: Applied,
    deadline: float,
) -> None:
    """Oldest first, so that parents and prerequisites come before the runs that depend on them."""
    selected, ids = set(ids), sorted(ids)
    batches = [set(ids[start : start + _BATCH]) for start in range(0, len(ids), _BATCH)]
    if command is Command.CANCEL and len(batches) > 1:
        # Cancelling one batch can end the wait of a run in a later one, which must not start.
        for batch in batches:
            client.database.write(changes.cancel_when_unblocked, list(batch))
    for batch in batches:
        if batch is not batches[0] and time.monotonic() > deadline:
            applied.is_complete = False
            return
        matching, stages = _apply_to_batch(client, command, where, list(batch))
        for run_id, stage in stages.items():
            if run_id in selected and run_id not in batch:
                continue  # It is counted with its own batch.
            if command is Command.CANCEL and stage == Stage.RUNNING:
                applied.stopping += 1
            elif run_id in selected:
                applied.changed += 1
            else:
                applied.followed += 1
        applied.refused += sorted(matching - stages.keys())
        applied.gone += len(batch - matching - stages.keys())


def _apply_to_batch(
    client: Client, command: Command, where: RunFilter, ids: list[str]
) -> tuple[set[str], dict[str, str | None]]:
    """Returns those that still matched, and the stage of each run that the command has changed."""

    def work(db: Transaction) -> tuple[list[str], list[str], list[RunRecord]]:
        matching = search.lock_matching(db, where, ids)
        if command is Command.DISCARD:
            return matching, pruning.delete(db, matching), []
        # Children and followers may have been changed along with the runs of an earlier batch.
        others = list(set(ids).difference(matching))
        done = others and search.lock_matching(db, RunFilter(stages=command.results), others)
        change = changes.retry if command is Command.RETRY else changes.cancel
        return matching, done, change(db, matching)

    matching, done, saved = client.database.write(work)
    after_commit(client, saved)
    stages = {run.id: run.stage for run in saved} | finish_fan_outs(client, saved)
    return set(matching), dict.fromkeys(done) | stages
