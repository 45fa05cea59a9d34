"""Turning calls into stored runs."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flask import has_request_context, request

from flask_jobs.client.client import Client
from flask_jobs.client.run import NameInUse, Run, raise_if_name_held
from flask_jobs.model import codec
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import RunOptions
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.transitions import waiting_stage
from flask_jobs.store import enqueuing, runs
from flask_jobs.store.transaction import Transaction

Call = tuple[Sequence[Any], Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Order:
    """All that `using()` was given."""

    options: RunOptions = field(default_factory=RunOptions)
    after: tuple[Run, ...] = ()
    session: Any = None


def enqueue(client: Client, job: JobInfo, order: Order, calls: Iterable[Call]) -> list[Run]:
    """Store one run for each call, all in one transaction."""
    options = order.options
    site = options.site or _site_of_request(client)
    drafts = [_draft(job, options, site, args, kwargs) for args, kwargs in calls]
    parents = [run.record for run in order.after]

    def store(db: Transaction) -> list[RunRecord]:
        return enqueuing.add(db, _timed(drafts, options, db.now), parents)

    def tell(stored: list[RunRecord]) -> None:
        new = [run for run, draft in zip(stored, drafts, strict=True) if run.id == draft.id]
        client.tell(new, new=True)

    if order.session is None:
        stored = client.database.write(store)
        tell(stored)
        return _handles(client, drafts, stored)

    from flask_jobs.client import sessions  # Loads SQLAlchemy.

    if connection := sessions.connection_to(client.database, order.session):
        stored = client.database.within(connection, store)
        sessions.after_commit(order.session, lambda: tell(stored))
        return _handles(client, drafts, stored)

    def store_later() -> None:
        stored = client.database.write(store)
        tell(stored)
        for handle, final in zip(handles, _handles(client, drafts, stored), strict=True):
            handle.record, handle.duplicate = final.record, final.duplicate

    handles = _foresee(client, drafts, options)
    sessions.after_commit(order.session, store_later)
    return handles


def _draft(
    job: JobInfo,
    given: RunOptions,
    site: str | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> RunRecord:
    """The run for a call, still without its times, which the database's clock gives."""
    options = job.options
    queue = given.queue or options.queue
    return RunRecord(
        new_id(),
        job.name,
        shape=job.parameters.check(job.name, args, kwargs),
        arguments=codec.encode_call(job.name, args, kwargs, job.parameters.positional),
        queue=queue,
        priority=options.priority if given.priority is None else given.priority,
        name=given.name,
        category=given.category or options.category,
        key=given.key,
        keep=(options.keep if given.keep is None else given.keep).total_seconds(),
        meta=given.meta,
        site=site,
        sensitive=options.sensitive,
        fingerprint=_fingerprint(job, [queue, given.key], args, kwargs) if given.unique else None,
    )


def _timed(drafts: list[RunRecord], options: RunOptions, now: float) -> list[RunRecord]:
    run_at = now
    if options.at:
        run_at = max(now, options.at.timestamp())
    elif options.delay:
        run_at += options.delay.total_seconds()
    stage = waiting_stage(run_at, now)
    return [draft._replace(stage=stage, enqueued_at=now, run_at=run_at) for draft in drafts]


def _fingerprint(
    job: JobInfo, place: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str:
    """The same for equal calls, whether an argument is given by position or by name."""
    bound = job.parameters.signature.bind(*args, **kwargs)
    call = codec.canonical(codec.encode_call(job.name, bound.args, bound.kwargs))
    return hashlib.sha256(f"{job.name}\n{place}\n{call}".encode()).hexdigest()[:32]


def _handles(client: Client, drafts: list[RunRecord], stored: list[RunRecord]) -> list[Run]:
    handles = []
    for draft, run in zip(drafts, stored, strict=True):
        duplicate = run.id != draft.id
        if duplicate and (draft.fingerprint is None or run.fingerprint != draft.fingerprint):
            raise NameInUse(Run(client, run))
        handles.append(Run(client, run, duplicate=duplicate))
    return handles


def _foresee(client: Client, drafts: list[RunRecord], options: RunOptions) -> list[Run]:
    """Handles for runs that will be stored when a session commits."""

    def foresee(db: Transaction) -> list[RunRecord]:
        return [runs.twin_of(db, run) or run for run in _timed(drafts, options, db.now)]

    handles = _handles(client, drafts, client.database.read(foresee))
    if options.name and not any(handle.duplicate for handle in handles):
        raise_if_name_held(client, options.name)
    return handles


def _site_of_request(client: Client) -> str | None:
    """The request's root, if nothing better is set and Flask has checked its Host header."""
    config = client.app.config
    if not config.get("TRUSTED_HOSTS") or client.settings.base_url or config.get("SERVER_NAME"):
        return None
    return request.root_url if has_request_context() else None
