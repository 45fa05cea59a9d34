"""Turns calls into stored runs."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from flask import has_request_context, request

from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RunKeywords, RunOptions
from flask_jobs.model import codec, uniqueness, validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo, consumer_alias
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.transitions import waiting_stage
from flask_jobs.registry.hooks import EnqueueHook
from flask_jobs.store import enqueuing
from flask_jobs.store.transaction import Transaction

_ONE_MESSAGE = Parameters(Signature([Parameter("message", Parameter.POSITIONAL_ONLY)]))


class CheckedCall(NamedTuple):
    """A call that fits its job, as it is stored."""

    shape: str
    arguments: str


def check_call(job: JobInfo, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CheckedCall:
    shape = job.stored_shape(job.parameters.check(job.name, args, kwargs))
    return CheckedCall(shape, job.encode_call(args, kwargs))


def enqueue(
    client: Client,
    job: JobInfo,
    options: RunOptions,
    calls: Iterable[CheckedCall],
    *,
    is_from_app: bool = True,
) -> list[Run]:
    """Store one run for each call, all in one transaction. Hooks see only the app's own calls."""
    make = runs_for(client, job, options, calls, is_from_app=is_from_app)
    return store_runs(client, make, options.after, options.session)


def runs_for(
    client: Client,
    job: JobInfo,
    options: RunOptions,
    calls: Iterable[CheckedCall],
    *,
    is_from_app: bool = True,
) -> MakeRuns:
    """Do now all that can be done before the transaction, the app's hooks included."""
    if job.options.ordered and options.priority not in (None, job.options.priority):
        raise InvalidValue("priority", f"{job.name} is ordered, so no run of it may pass another.")
    site = options.site or _site_of_request(client)
    hooks = client.registry.enqueue_hooks if is_from_app else ()
    drafts = [(new_id(), call, meta_for(job, options.meta, hooks)) for call in calls]
    return lambda db: _records(job, options, site, drafts, db.now)


def meta_for(
    job: JobInfo, given: dict[str, Any] | None, hooks: Iterable[EnqueueHook]
) -> str | None:
    """The `meta` of one run, encoded, once each `before_enqueue` hook has had its say."""
    meta = copy.deepcopy(given) if given and hooks else given or {}
    for hook in hooks:
        returned = hook(job.name, meta)
        if isinstance(returned, dict) and not any(
            returned is part for part in (meta, *meta.values())
        ):
            raise TypeError(
                f"{hook!r} returned a dict. A before_enqueue hook changes `meta` itself."
            )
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
    return enqueue(
        client, consumer, options, [check_call(consumer, [message], {})], is_from_app=is_from_app
    )[0]


def _records(
    job: JobInfo,
    given: RunOptions,
    site: str | None,
    drafts: list[tuple[str, CheckedCall, str | None]],
    now: float,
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
    further = _further_options(job, given)
    records = [
        RunRecord(
            run_id,
            job.name,
            call.arguments,
            call.shape,
            queue=given.queue or options.queue,
            priority=options.priority if given.priority is None else given.priority,
            stage=stage,
            enqueued_at=now,
            run_at=run_at,
            keep=keep,
            name=given.name,
            category=given.category or options.category,
            key=given.key,
            meta=meta,
            site=site,
            sensitive=options.sensitive,
            options=further,
        )
        for run_id, call, meta in drafts
    ]
    if not given.unique or options.ordered:  # A merge would move an ordered run ahead of others.
        return records
    after = [run.id for run in given.after]
    return [
        run._replace(fingerprint=uniqueness.fingerprint(run, _identity(job, run.arguments), after))
        for run in records
    ]


def _further_options(job: JobInfo, given: RunOptions) -> str | None:
    """For `RunRecord.options`."""
    further: dict[str, Any] = {}
    if given.keep is not None and job.name.startswith("@"):  # Or the consumer's would apply.
        further["keep"] = given.keep
    if given.when == "finished":
        further["when"] = given.when
    return codec.encode(further, "the options") if further else None


def _identity(job: JobInfo, arguments: str) -> str:
    """The same for equal calls, whether an argument is given by position or by name."""
    args, kwargs = codec.decode(arguments)
    bound = job.parameters.signature.bind(*args, **kwargs)
    return codec.canonical(codec.encode_call(job.name, bound.args, bound.kwargs))


def _site_of_request(client: Client) -> str | None:
    """The request's root, if nothing better is set and Flask has checked its Host header."""
    config = client.app.config
    if not config.get("TRUSTED_HOSTS") or client.settings.base_url or config.get("SERVER_NAME"):
        return None
    return request.root_url if has_request_context() else None
