"""`current_run.gather`: enqueues children in one transaction, and waits until all have ended."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, Generic, NoReturn, TypeVar

from flask_jobs.client import enqueuing, tracing
from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.job import Prepared
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution.workflows.journal import Journal, Waiting
from flask_jobs.lifecycle import children, waits
from flask_jobs.lifecycle.transitions import as_gathered
from flask_jobs.model import masks
from flask_jobs.model.errors import RunFailed
from flask_jobs.model.runs import DROPPED_RESULT, RunRecord, State
from flask_jobs.model.steps import Kind, StepRecord
from flask_jobs.model.values import codec
from flask_jobs.store import runs, steps

R = TypeVar("R")

_PAGE = 100


class Gathered(Generic[R]):
    """The children of a gather, once all have ended. Iterating gives their runs in call order."""

    def __init__(self, journal: Journal, step: StepRecord) -> None:
        self._journal = journal
        self._client = journal.claim.client
        self._step = step
        counts: list[int] = codec.decode(journal.give(step))
        self.succeeded, self.failed, self.cancelled = counts

    def __repr__(self) -> str:
        return f"<Gathered: {self.succeeded} of {len(self)} succeeded>"

    def __len__(self) -> int:
        return self._step.children

    def __iter__(self) -> Iterator[Run]:
        after, found = "", 0
        while page := self._client.database.read(_page, self._step, after):
            for child in page:
                masks.learn(self._journal.claim.masker, "", child.result)
                yield Run(self._client, as_gathered(child, self._step.round))
            after, found = page[-1].id, found + len(page)
        if found < len(self):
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


def finish(journal: Journal, step: StepRecord, calls: Iterable[Prepared[Any]]) -> StepRecord:
    """Returns the gather once all its children have ended."""
    if step.finished_at is None:
        journal.require_commit(Kind.GATHER, step.name)
        if not step.is_stored:
            _make_children(journal, step, calls)
        step = journal.advance(
            lambda db: waits.finish_gather(db, steps.get(db, step.run, step.number) or step)
        )
    if step.finished_at is None:
        journal.unwind(Waiting(step))
    return step


def _make_children(journal: Journal, step: StepRecord, calls: Iterable[Prepared[Any]]) -> None:
    client = journal.claim.client
    new = list(_to_store(journal, step, _checked(journal, step, calls)))
    journal.raise_if_over()  # Making the calls may have taken long.
    made: list[RunRecord] = []

    def store(db: Transaction) -> None:
        # A repeat of a commit that seemed to fail stores nothing, and the signals are still due.
        made[:] = children.add(db, step, new) or made

    try:
        journal.write(store)
    except children.NameTaken as taken:
        if (holder := taken.args[0]).parent == step.run and holder.parent_step == step.number:
            journal.refuse(f"Two children of {step.name!r} have the name {holder.name!r}.")
        raise NameInUse(Run(client, holder)) from None
    after_commit(client, new=made)


def _checked(journal: Journal, step: StepRecord, calls: Iterable[Any]) -> Iterator[Prepared[Any]]:
    keys_above = cache(partial(_keys_above, journal))
    for call in calls:
        if not isinstance(call, Prepared):
            journal.refuse(
                f"The gather {step.name!r} needs calls from job.prepare(...), "
                f"not a value of type {type(call).__name__}."
            )
        options = call.options
        if options.unique or options.debounce or options.once or options.session is not None:
            journal.refuse(
                f"The children of {step.name!r} cannot have unique, debounce, once or session."
            )
        job = journal.claim.client.catalog.counterpart(call.job._definition)
        if job.options.ordered and (job.name, call.options.key) in keys_above():
            journal.refuse(
                f"A child of {step.name!r} would wait for ever: {job.name} is ordered, and a run "
                "that waits for this child has the same key. Give the child another key."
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


def _to_store(
    journal: Journal, step: StepRecord, calls: Iterator[Prepared[Any]]
) -> Iterator[children.Alike]:
    def refuse(limit: str) -> NoReturn:
        journal.refuse(
            f"The gather {step.name!r} {limit} Give each child more work, or let children gather "
            "their own."
        )

    client, parent, allowance = journal.claim.client, journal.claim.run, enqueuing.Allowance(refuse)
    for (job, options), alike in itertools.groupby(calls, key=lambda c: (c.job, c.options)):
        meta = (codec.decode(parent.meta) or {}) | (options.meta or {})
        options = replace(options, site=options.site or parent.site, meta=meta)
        known = client.catalog.job(job.name)
        if parent.sensitive:  # Their arguments are made from its data.
            known = replace(known, options=replace(known.options, sensitive=True))
        with tracing.sending(client, options.queue or known.options.queue, job.name):
            checked = (call.call for call in alike)
            make = enqueuing.runs_for(client, known, options, checked, allowance=allowance)
        yield children.Alike(make, options.after)


def _page(db: Transaction, step: StepRecord, after: str) -> list[RunRecord]:
    ids = runs.children(db, step.run, step.number, after, _PAGE)
    return runs.select(db, "id = ANY(:ids) ORDER BY id", ids=ids)
