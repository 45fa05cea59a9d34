"""`current_run.gather`: enqueues children exactly once, and waits until all have ended.

A few children are stored in one transaction. Many are stored in batches, blocked, and released only
once all are there. An attempt that finds such batches unfinished deletes them and begins again, so
the calls need not be the same each time.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, Generic, TypeVar

from flask_jobs import clock, signals
from flask_jobs.client import enqueuing, tracing
from flask_jobs.client.after_commit import after_commit, send_run_signals
from flask_jobs.client.client import Client
from flask_jobs.client.job import Prepared
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.client.signals import signals_for
from flask_jobs.execution.journal import Journal, Waiting
from flask_jobs.lifecycle import children, waits
from flask_jobs.model import codec, limits, masks
from flask_jobs.model.batching import in_batches
from flask_jobs.model.errors import RunFailed
from flask_jobs.model.runs import DROPPED_RESULT, RunRecord, State
from flask_jobs.model.steps import Kind, StepRecord, StepState
from flask_jobs.store import runs, steps
from flask_jobs.store.transaction import Transaction

R = TypeVar("R")

_BATCH_RUNS, _BATCH_CHARACTERS = 500, 4_000_000
_CHARACTERS_READ_AHEAD = 32_000_000
"""This much of the calls is read before any is stored, so that too many are refused quickly."""
_PAGE = 100


class Gathered(Generic[R]):
    """The children of a gather, once all have ended. Iterating gives their runs in call order."""

    def __init__(self, journal: Journal, step: StepRecord) -> None:
        self._journal = journal
        self._client = journal.claim.client
        self._step = step
        counts: list[int] = codec.decode(step.result)
        self.succeeded, self.failed, self.cancelled = counts

    def __repr__(self) -> str:
        return f"<Gathered: {self.succeeded} of {len(self)} succeeded>"

    def __len__(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    def __iter__(self) -> Iterator[Run]:
        found = 0
        for child in _stored_children(self._client, self._step):
            found += 1
            masks.learn(self._journal.claim.masker, "", child.result)
            yield Run(self._client, child)
        if found < len(self):  # A worker of format 1 prunes them like any other run.
            raise self._failure(f"Children of {self._step.name!r} have been deleted.")

    def results(self) -> list[R]:
        """What each child returned. Raises `RunFailed` unless all succeeded and it was stored."""
        results = []
        for child in self:
            if child.state != State.SUCCEEDED:
                raise self._failure(
                    f"Only {self.succeeded:,} of the {len(self):,} children of "
                    f"{self._step.name!r} succeeded. "
                    f"Run {child.id} of {child.job} is {child.state}."
                )
            if child.record.result == DROPPED_RESULT:
                raise self._failure(
                    f"Run {child.id} of {child.job}, a child of {self._step.name!r}, returned a "
                    "value that could not be stored. Its messages say why."
                )
            results.append(child.result)
        if self.succeeded < len(self):
            raise self._failure(
                f"Children of {self._step.name!r} have been retried since. Retry this run too."
            )
        return results

    def _failure(self, text: str) -> BaseException:
        return self._journal.blame(self._step, RunFailed(text))


def gather(
    journal: Journal, branch: object, name: str, calls: Iterable[Prepared[R]]
) -> Gathered[R]:
    step, is_stored = journal.reach(Kind.GATHER, name, branch)
    if step.finished_at is None:
        journal.require_commit(Kind.GATHER, step.name)
        if step.state == StepState.PREPARING:
            _delete_children(journal, step)
            step, is_stored = StepRecord(step.run, step.number, step.kind, step.name), False
        if not is_stored:
            try:
                ended = _make_children(journal, step, calls)
            except Exception:  # The job may catch it and go on.
                _delete_children(journal, step)
                raise
            _after_storing(journal.claim.client, step, ended)
        step = journal.advance(partial(_finish_if_over, known=step))
    if step.finished_at is None:
        journal.unwind(Waiting(step))
    return Gathered(journal, step)


def _finish_if_over(db: Transaction, known: StepRecord) -> StepRecord:
    step = steps.get(db, known.run, known.number) or known
    if step.finished_at is None and waits.is_over(db, step):
        counts = codec.encode([step.succeeded, step.failed, step.cancelled], "the counts")
        step = step.finished(StepState.SUCCEEDED, db.now, counts)
        steps.save(db, step)
    return step


def _delete_children(journal: Journal, step: StepRecord) -> None:
    while journal.write(partial(children.delete_some, step=step)):
        journal.claim.sleep(0.005)  # Let other writers in.


def _make_children(
    journal: Journal, step: StepRecord, calls: Iterable[Prepared[Any]]
) -> list[RunRecord]:
    """Returns those that are cancelled from the start."""
    client, ended = journal.claim.client, []
    checked, made = _read_ahead(_checked(journal, step, calls)), 0
    batches = in_batches(checked, _size_of, count=_BATCH_RUNS, size=_BATCH_CHARACTERS)
    batch: list[Prepared[Any]] | None = next(batches, [])
    while batch is not None:
        following = next(batches, None)
        new = _to_store(client, journal.claim.run, batch)
        began = clock.monotonic()
        try:
            ended += journal.write(
                partial(children.add, step=step, made=made, new=new, is_last=not following)
            )
        except children.NameTaken as taken:
            if (holder := taken.args[0]).parent == step.run and holder.parent_step == step.number:
                journal.refuse(f"Two children of {step.name!r} have the name {holder.name!r}.")
            raise NameInUse(Run(client, holder)) from None
        made, batch = made + len(batch), following
        if batch:
            journal.claim.sleep((clock.monotonic() - began) / 2)  # Let other writers in.
    return ended


def _after_storing(client: Client, step: StepRecord, ended: list[RunRecord]) -> None:
    after_commit(client)
    if signals.job_enqueued.receivers:
        for child in _stored_children(client, step):
            send_run_signals(client, signals_for([], [child])[:1])
    send_run_signals(client, signals_for(ended))


def _checked(journal: Journal, step: StepRecord, calls: Iterable[Any]) -> Iterator[Prepared[Any]]:
    keys_above = cache(partial(_keys_above, journal))
    for count, call in enumerate(calls, start=1):
        if not isinstance(call, Prepared):
            journal.refuse(
                f"The gather {step.name!r} needs calls from job.prepare(...), "
                f"not a value of type {type(call).__name__}."
            )
        if call.options.unique or call.options.debounce or call.options.session is not None:
            journal.refuse(
                f"The children of {step.name!r} cannot have unique, debounce or session."
            )
        job = journal.claim.client.catalog.counterpart(call.job._definition)
        if job.options.ordered and (job.name, call.options.key) in keys_above():
            journal.refuse(
                f"A child of {step.name!r} would wait for ever: {job.name} is ordered, and a run "
                "that waits for this child has the same key. Give the child another key."
            )
        if count > limits.CHILDREN:
            journal.refuse(
                f"The gather {step.name!r} is over the limit of {limits.CHILDREN:,} children. "
                "Give each child more work, or let children gather their own."
            )
        yield call


def _keys_above(journal: Journal) -> set[tuple[str, str | None]]:
    """The job and key of the run that gathers, of its parent, and so on."""
    client, found = journal.claim.client, set()
    run: RunRecord | None = journal.claim.run
    while run:
        found |= {(name, run.key) for name in client.catalog.names_of(run.job)}
        run = journal.persist(partial(client.database.read, runs.get, run.parent or ""))
    return found


def _read_ahead(calls: Iterator[Prepared[Any]]) -> Iterator[Prepared[Any]]:
    first, size = [], 0
    for call in calls:
        first.append(call)
        size += _size_of(call)
        if size > _CHARACTERS_READ_AHEAD:
            break
    return itertools.chain(first, calls)


def _size_of(call: Prepared[Any]) -> int:
    return len(call.call.arguments)


def _to_store(
    client: Client, parent: RunRecord, batch: list[Prepared[Any]]
) -> list[children.Alike]:
    found = []
    for job, alike in itertools.groupby(batch, key=lambda call: call.job):
        calls = list(alike)
        options = replace(calls[0].options, site=calls[0].options.site or parent.site)
        known = client.catalog.job(job.name)
        if parent.sensitive:  # Their arguments are made from its data.
            known = replace(known, options=replace(known.options, sensitive=True))
        with tracing.sending(client, options.queue or known.options.queue, job.name):
            make = enqueuing.runs_for(client, known, options, [c.call for c in calls])
        found.append(children.Alike(make, options.after))
    return found


def _stored_children(client: Client, step: StepRecord) -> Iterator[RunRecord]:
    after = ""
    while page := client.database.read(children.page, step, after, _PAGE):
        yield from page
        after = page[-1].id
