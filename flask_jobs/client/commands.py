"""Retrying, cancelling, discarding and notifying all the runs of a selection."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

from flask_jobs import clock
from flask_jobs.client import notifications
from flask_jobs.client.after_commit import after_commit, finish_fan_outs
from flask_jobs.client.client import Client
from flask_jobs.client.selection import Selection, count_matching, scans
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import pruning, steering
from flask_jobs.model import limits
from flask_jobs.model.errors import Refused
from flask_jobs.model.runs import QUEUED_STAGES, RETRYABLE_STAGES, RunRecord, Stage, new_id
from flask_jobs.store import runs, search
from flask_jobs.store.search import RunFilter

_BATCH = 200


class Command(StrEnum):
    RETRY = "retry"
    CANCEL = "cancel"
    DISCARD = "discard"

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages at which it applies to a run."""
        return {
            Command.RETRY: (*RETRYABLE_STAGES, Stage.LATER),
            Command.CANCEL: (*QUEUED_STAGES, Stage.RUNNING),
            Command.DISCARD: (*RETRYABLE_STAGES, Stage.SUCCEEDED),
        }[self]

    @property
    def results(self) -> tuple[Stage, ...]:
        """The stages at which it leaves a run, or to which the run soon goes on."""
        return {
            Command.RETRY: (*QUEUED_STAGES, Stage.RUNNING, Stage.SUCCEEDED),
            Command.CANCEL: (Stage.CANCELLED,),
            Command.DISCARD: (),
        }[self]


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
    unfinished: int = 0
    """Those that match, and that a discard has left because they have not finished."""
    is_complete: bool = True

    @property
    def total(self) -> int:
        return self.changed + self.stopping + self.followed


def count(selection: Selection, command: Command) -> Counted:
    before = new_id()
    now = selection.client.database.read(lambda db: db.now)
    where = replace(_subject_to(selection, command), before=before, until=now)
    return Counted(before, now, count_matching(selection.client, where) if where.stages else 0)


def apply(
    selection: Selection,
    command: Command,
    counted: Counted | None = None,
    seconds: float = math.inf,
) -> Applied:
    """Apply a command to the selection, and stop early after about `seconds`."""
    where, began = _subject_to(selection, command), clock.monotonic()
    if counted:
        where = replace(where, before=counted.before, until=counted.at)
    ids: list[str] = []
    has_all = True
    for found, before in scans(selection.client, where, _BATCH) if where.stages else ():
        ids += found
        if before and clock.monotonic() > began + seconds / 2:
            has_all = False
            break
    if counted and len(ids) > counted.runs:
        raise Refused(f"{len(ids):,} runs match now, not {counted.runs:,}. Count them again.")
    applied = _apply_in_batches(selection.client, command, where, ids, began + seconds)
    applied.is_complete &= has_all
    if counted and has_all:
        applied.gone += counted.runs - len(ids)
    if command is Command.DISCARD and (left := _subject_to(selection, Command.CANCEL)).stages:
        applied.unfinished = count_matching(selection.client, left)
    return applied


def apply_to_runs(
    client: Client, command: Command, ids: list[str], version: str | None = None
) -> Applied:
    """Apply a command to these runs. Those at another stage, or another `version`, are refused."""
    is_as_seen = (lambda run: run.version == version) if version else None
    where = RunFilter(stages=command.stages, check=is_as_seen)
    fitting = client.database.write(search.lock_matching, where, ids)
    applied = _apply_in_batches(client, command, where, fitting, math.inf)
    applied.refused += set(ids).difference(fitting)
    return applied


def notify(
    selection: Selection,
    topic: str,
    value: object,
    counted: Counted | None = None,
    seconds: float = math.inf,
) -> Applied:
    """As `apply`. It is for the runs that a cancel is for, so they are counted in the same way."""
    client, where = selection.client, _subject_to(selection, Command.CANCEL)
    if counted:
        where = replace(where, before=counted.before, until=counted.at)
    new = notifications.draft("", topic, value)
    size = max(1, min(_BATCH, limits.VALUE_BYTES // len(new.value or "-")))
    applied, deadline = Applied(), clock.monotonic() + seconds
    for ids, before in scans(client, where, size) if where.stages else ():
        count, woken = client.database.write(notifications.store_for_each, where, ids, new)
        after_commit(client, woken)
        applied.changed += count
        if before and clock.monotonic() > deadline:
            return replace(applied, is_complete=False)
    return replace(applied, gone=max(0, counted.runs - applied.changed)) if counted else applied


def _subject_to(selection: Selection, command: Command) -> RunFilter:
    default = [Stage.FAILED] if command is Command.RETRY else command.stages
    stages = [str(s) for s in command.stages if s in (selection.where.stages or default)]
    return replace(selection.where, stages=stages)


def _apply_in_batches(
    client: Client, command: Command, where: RunFilter, ids: list[str], deadline: float
) -> Applied:
    client.before_ending()
    ids = _in_order(client, command, ids)
    tried, matched, changed, stopping = set[str](), set[str](), set[str](), set[str]()
    for start in range(0, len(ids), _BATCH):
        if tried and clock.monotonic() > deadline:
            break
        batch = ids[start : start + _BATCH]
        matching, done, saved = client.database.write(_change, command, where, batch)
        after_commit(client, saved)
        stages = {run.id: run.stage for run in saved} | finish_fan_outs(client, saved)
        if command is Command.RETRY:  # It may also have cancelled listeners.
            stages = {i: stage for i, stage in stages.items() if stage != Stage.CANCELLED}
        tried.update(batch)
        matched.update(matching)
        changed.update(done, stages)
        if command is Command.CANCEL:
            stopping.update(run_id for run_id in stages if stages[run_id] == Stage.RUNNING)
    return Applied(
        changed=len(changed.intersection(ids) - stopping),
        stopping=len(stopping),
        followed=len(changed.difference(ids) - stopping),
        refused=sorted(matched - changed),
        gone=len(tried - matched - changed),
        is_complete=len(tried) == len(ids),
    )


def _in_order(client: Client, command: Command, ids: list[str]) -> list[str]:
    """An order in which no batch lets a run start that a later batch is to stop."""
    if command is not Command.CANCEL:
        return sorted(ids)  # A parent or prerequisite comes before the runs that depend on it.
    # The end of a run frees newer ones: its followers, and the next run of an ordered job. So the
    # newest go first. But the end of its children frees a parent, so they go after it.
    selected, parents = set(ids), client.database.read(runs.parents_of, ids)
    children = {run_id for run_id in parents if parents[run_id] in selected}
    return sorted(selected - children, reverse=True) + sorted(children)


def _change(
    db: Transaction, command: Command, where: RunFilter, ids: list[str]
) -> tuple[list[str], list[str], list[RunRecord]]:
    """Returns those that still match, those that are done without a save, and what it has saved."""
    matching = search.lock_matching(db, where, ids)
    if command is Command.DISCARD:
        return matching, pruning.delete(db, matching), []
    # Workers help to carry an earlier batch's change on to its children and followers.
    others = list(set(ids).difference(matching))
    done = others and search.lock_matching(db, RunFilter(stages=command.results), others)
    change = steering.retry if command is Command.RETRY else steering.cancel
    return matching, done, change(db, matching)
