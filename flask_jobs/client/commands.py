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
    batches, applied = [], Applied()
    for found, before in scans(selection.client, where, _BATCH) if where.stages else ():
        if found:
            batches.append(found)
        if before and time.monotonic() > began + seconds / 2:
            applied.is_complete = False
            break
    matching = sum(map(len, batches))
    if counted and matching > counted.runs:
        raise Refused(f"{matching:,} runs match now, not {counted.runs:,}. Count them again.")
    if counted and applied.is_complete:
        applied.gone = counted.runs - matching
    if command is Command.CANCEL:  # The others go oldest first: parents and prerequisites.
        batches.reverse()
    while batches:
        _apply_to(selection.client, command, where, batches.pop(), applied)
        if batches and time.monotonic() > began + seconds:
            return replace(applied, is_complete=False)
    return applied


def _subject_to(selection: Selection, command: Command) -> RunFilter:
    default = [Stage.FAILED] if command is Command.RETRY else command.stages
    stages = [str(s) for s in command.stages if s in (selection.where.stages or default)]
    return replace(selection.where, stages=stages)


def _apply_to(
    client: Client, command: Command, where: RunFilter, ids: list[str], applied: Applied
) -> None:
    def work(db: Transaction) -> tuple[set[str], set[str], list[RunRecord]]:
        matching = search.lock_matching(db, where, ids)
        if command is Command.DISCARD:
            return set(matching), set(pruning.delete(db, matching)), []
        saved = (changes.retry if command is Command.RETRY else changes.cancel)(db, matching)
        return set(matching), {run.id for run in saved}, saved

    matching, changed, saved = client.database.write(work)
    after_commit(client, saved)
    stopping = sum(run.stage == Stage.RUNNING for run in saved)
    applied.changed += len(matching & changed) - stopping
    others = finish_fan_outs(client, saved)
    if command is Command.CANCEL:
        stopping += others.pop(Stage.RUNNING, 0)
    applied.stopping += stopping
    applied.followed += len(changed - matching) + others.total()
    applied.refused += sorted(matching - changed)
    applied.gone += len(ids) - len(matching)
