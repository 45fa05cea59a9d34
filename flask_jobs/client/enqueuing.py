"""Turns calls into stored runs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from flask import has_request_context, request

from flask_jobs.client.client import Client
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.run import Run, after_commit
from flask_jobs.client.run_options import RunKeywords, RunOptions
from flask_jobs.model import codec, uniqueness, validators
from flask_jobs.model.jobs import JobInfo, consumer_alias
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.transitions import waiting_stage
from flask_jobs.registry.hooks import EnqueueHook
from flask_jobs.store import enqueuing
from flask_jobs.store.transaction import Transaction

Call = tuple[Sequence[Any], Mapping[str, Any]]

_ONE_MESSAGE = Parameters(Signature([Parameter("message", Parameter.POSITIONAL_ONLY)]))


class _Draft(NamedTuple):
    """A call that has been checked and encoded, and is yet to be stored."""

    id: str
    shape: str
    arguments: str
    meta: str | None
    identity: str | None
    """The arguments of a `unique` call, the same whether they were given by position or name."""


def enqueue(
    client: Client,
    job: JobInfo,
    options: RunOptions,
    calls: Iterable[Call],
    *,
    is_from_app: bool = True,
) -> list[Run]:
    """Store one run for each call, all in one transaction. Hooks see only the app's own calls."""
    site = options.site or _site_of_request(client)
    hooks = client.registry.enqueue_hooks if is_from_app else ()
    drafts = [_draft(job, options, call, meta_for(job, options.meta, hooks)) for call in calls]
    return store_runs(
        client,
        lambda db: _records(job, options, site, drafts, db.now),
        [run.record for run in options.after],
        options.session,
    )


def meta_for(
    job: JobInfo, given: dict[str, Any] | None, hooks: Iterable[EnqueueHook]
) -> str | None:
    """The `meta` of one run, encoded, once each `before_enqueue` hook has had its say."""
    meta = copy.deepcopy(given) if given and hooks else given or {}
    for hook in hooks:
        hook(job.name, meta)
    if not meta:
        return None
    return codec.encode(validators.parse_value("meta", meta, validators.mapping), "meta")


def store_runs(
    client: Client, make: MakeRuns, after: Sequence[RunRecord], session: Any
) -> list[Run]:
    """Store runs now or, given a SQLAlchemy session, with its commit."""
    if session is not None:
        from flask_jobs.client import sessions  # Loads SQLAlchemy.

        return sessions.enqueue_in(client, session, make, after)

    def store(db: Transaction) -> Enqueued:
        made = make(db)
        return Enqueued(made, enqueuing.add(db, made, after))

    enqueued = client.database.write(store)
    after_commit(client, new=enqueued.new())
    return enqueued.handles(client)


def send_message(
    client: Client, queue: str, message: object, keywords: RunKeywords, *, is_from_app: bool = True
) -> Run:
    """Enqueue a run of the queue's consumer, which may be in another app."""
    queue = validators.parse_value("queue", queue, validators.name)
    alias = consumer_alias(queue)
    # The consumer may be sensitive, so the message stays hidden until a worker says otherwise.
    unknown = JobInfo(alias, (), _ONE_MESSAGE, JobOptions(sensitive=True))
    consumer = client.catalog.jobs.get(alias, unknown)
    options = RunOptions().updated(keywords | {"queue": queue})
    return enqueue(client, consumer, options, [([message], {})], is_from_app=is_from_app)[0]


def _draft(job: JobInfo, given: RunOptions, call: Call, meta: str | None) -> _Draft:
    shape = job.stored_shape(job.parameters.check(job.name, *call))
    arguments = job.encode_call(*call)
    return _Draft(
        new_id(), shape, arguments, meta, _identity(job, arguments) if given.unique else None
    )


def _records(
    job: JobInfo, given: RunOptions, site: str | None, drafts: list[_Draft], now: float
) -> list[RunRecord]:
    """The runs as they are to be stored. `now` is the database's time."""
    options = job.options
    run_at = now
    if given.at:
        run_at = max(now, given.at.timestamp())
    elif given.delay:
        run_at += given.delay.total_seconds()
    stage = waiting_stage(run_at, now)
    keep = (options.keep if given.keep is None else given.keep).total_seconds()
    # A worker gives a message its consumer's `keep`, unless the sender has chosen one.
    has_own_keep = given.keep is not None and job.name.startswith("@")
    records = [
        RunRecord(
            draft.id,
            job.name,
            draft.arguments,
            draft.shape,
            queue=given.queue or options.queue,
            priority=options.priority if given.priority is None else given.priority,
            stage=stage,
            enqueued_at=now,
            run_at=run_at,
            keep=keep,
            name=given.name,
            category=given.category or options.category,
            key=given.key,
            meta=draft.meta,
            site=site,
            sensitive=options.sensitive,
            options=codec.encode({"keep": keep}, "keep") if has_own_keep else None,
        )
        for draft in drafts
    ]
    if not given.unique:
        return records
    after = [run.id for run in given.after]
    return [
        run._replace(fingerprint=uniqueness.fingerprint(run, draft.identity or "", after))
        for run, draft in zip(records, drafts, strict=True)
    ]


def _identity(job: JobInfo, arguments: str) -> str:
    args, kwargs = codec.decode(arguments)
    bound = job.parameters.signature.bind(*args, **kwargs)
    return codec.canonical(codec.encode_call(job.name, bound.args, bound.kwargs))


def _site_of_request(client: Client) -> str | None:
    """The request's root, if nothing better is set and Flask has checked its Host header."""
    config = client.app.config
    if not config.get("TRUSTED_HOSTS") or client.settings.base_url or config.get("SERVER_NAME"):
        return None
    return request.root_url if has_request_context() else None
