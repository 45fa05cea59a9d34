"""Turns calls into stored runs."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from inspect import Parameter, Signature
from typing import Any, NoReturn

from flask import has_request_context, request

from flask_jobs.client import new_runs, tracing
from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.new_runs import CheckedCall, Draft
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RunKeywords, RunOptions
from flask_jobs.lifecycle import enqueuing
from flask_jobs.model import codec, limits, validators
from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.jobs import JobInfo, consumer_alias
from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.registry.hooks import EnqueueHook
from flask_jobs.store.transaction import Transaction

makes_echoes = ContextVar("flask_jobs.echo", default=False)
"""True in a listener for the end of any run, and in each run that descends from one."""
_ONE_MESSAGE = Parameters(Signature([Parameter("message", Parameter.POSITIONAL_ONLY)]))


def _refuse_batch(limit: str) -> NoReturn:
    raise InvalidArguments(f"enqueue_many {limit} Call it for each part.")


class Allowance:
    """What may go into one transaction, for which every other writer on SQLite has to wait."""

    def __init__(self, refuse: Callable[[str], NoReturn] = _refuse_batch) -> None:
        self._refuse = refuse
        self._calls = self._size = 0

    def spend(self, drafts: Iterable[Draft], prerequisites: int) -> Iterator[Draft]:
        for run_id, call, meta in drafts:
            self._calls += 1
            self._size += len(call.arguments) + len(meta or "") + prerequisites * 2 * len(run_id)
            if self._calls > limits.BATCH_RUNS or self._size > limits.BATCH_BYTES:
                self._refuse(
                    f"takes up to {limits.BATCH_RUNS:,} calls and {limits.BATCH_BYTES // 2**20} "
                    "MiB at once, so none was stored. Each call counts with its arguments, its "
                    "meta and its after=."
                )
            yield run_id, call, meta


def check_call(job: JobInfo, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CheckedCall:
    shape = job.parameters.check(job.name, args, kwargs)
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
    with tracing.sending(client, options.queue or job.options.queue, job.name) as ids:
        make = runs_for(client, job, options, calls, is_from_app=is_from_app)
        runs = store_runs(client, make, options.after, options.session)
        ids += [run.id for run in runs]
    return runs


def runs_for(
    client: Client,
    job: JobInfo,
    options: RunOptions,
    calls: Iterable[CheckedCall],
    *,
    is_from_app: bool = True,
    allowance: Allowance | None = None,
) -> MakeRuns:
    """Do now all that can be done before the transaction, the app's hooks included."""
    new_runs.check_options(job, options)
    site = options.site or _site_of_request(client)
    hooks = client.catalog.enqueue_hooks if is_from_app else ()
    made = ((new_id(), call, meta_for(client, job.name, options.meta, hooks)) for call in calls)
    drafts = list((allowance or Allowance()).spend(made, len(options.after)))
    is_echo = makes_echoes.get()
    return lambda db: new_runs.records(job, options, site, drafts, db.now, is_echo=is_echo)


def meta_for(
    client: Client, job: str, given: dict[str, Any] | None, hooks: Iterable[EnqueueHook]
) -> str | None:
    """The `meta` of one run, encoded, once each `before_enqueue` hook has had its say."""
    meta = copy.deepcopy(given) if given and hooks else given or {}
    for hook in hooks:
        returned = hook(job, meta)
        # A lambda that calls `meta.setdefault` returns a part of `meta`, which is no mistake.
        parts = (meta, *meta.values())
        if isinstance(returned, dict) and not any(returned is part for part in parts):
            raise TypeError(
                f"{hook!r} returned a dict. A before_enqueue hook changes `meta` itself."
            )
    for tracer in client.registry.tracers:
        if headers := tracer.headers():
            meta = meta | {tracer.meta_key: headers}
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
    call = check_call(consumer, [message], {})
    return enqueue(client, consumer, options, [call], is_from_app=is_from_app)[0]


def _site_of_request(client: Client) -> str | None:
    """The request's root, if nothing better is set and Flask has checked its Host header."""
    config = client.app.config
    if not config.get("TRUSTED_HOSTS") or client.settings.base_url or config.get("SERVER_NAME"):
        return None
    return request.root_url if has_request_context() else None
