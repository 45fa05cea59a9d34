"""From a call to a stored run."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import timedelta
from inspect import Parameter, Signature
from typing import Any, NamedTuple, NoReturn

from flask import has_request_context, request

from flask_jobs import clock
from flask_jobs.client import tracing
from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.enqueued import Enqueued, MakeRuns
from flask_jobs.client.run import Run
from flask_jobs.client.run_options import RunKeywords, RunOptions
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import enqueuing
from flask_jobs.lifecycle.events import Delay
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model import limits, uniqueness
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.model.jobs import JobInfo, consumer_alias
from flask_jobs.model.options import JobOptions
from flask_jobs.model.runs import RunRecord, new_id, seconds_at
from flask_jobs.model.values import codec, validators
from flask_jobs.model.values.parameters import Parameters, with_hosts
from flask_jobs.registry.hooks import EnqueueHook


class CheckedCall(NamedTuple):
    """A call that fits its job, as it is stored."""

    shape: str
    arguments: str


Draft = tuple[str, CheckedCall, str | None]
"""A run's id, its call and its `meta`."""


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
    _check_options(job, options)
    site = options.site or _site_of_request(client)
    hooks = client.catalog.enqueue_hooks if is_from_app else ()
    made = ((new_id(), call, meta_for(client, job.name, options.meta, hooks)) for call in calls)
    drafts = list((allowance or Allowance()).spend(made, len(options.after)))
    is_echo = makes_echoes.get()
    return lambda db: _new_records(job, options, site, drafts, db.now, is_echo=is_echo)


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


# Turns checked calls and their options into the records of new runs.


def _check_options(job: JobInfo, given: RunOptions) -> None:
    if given.once and (given.unique or given.debounce):
        raise InvalidValue("once", "with unique or debounce, the key would be lost in a merge.")
    if job.options.ordered:
        is_message = consumer_alias(given.queue or "") in job.aliases
        for option in ("priority", "host") if is_message else ("priority", "host", "queue"):
            if getattr(given, option) not in (None, getattr(job.options, option)):
                problem = f"{job.name} is ordered, so all its runs must have the same."
                raise InvalidValue(option, problem)
    wait = given.delay or given.debounce or given.at
    if not wait:
        return
    now = clock.now()
    start_by, run_at = seconds_at(given.expires, now), seconds_at(wait, now) or 0
    if start_by and start_by <= run_at:
        raise InvalidValue("expires", "the run would expire before it is due. It counts from now.")


def _new_records(
    job: JobInfo,
    given: RunOptions,
    site: str | None,
    drafts: Sequence[Draft],
    now: float,
    *,
    is_echo: bool,
) -> list[RunRecord]:
    """The runs as they are to be stored. `now` is the database's time."""
    options, further = job.options, _further_options(job, given, is_echo)
    start_by = seconds_at(given.expires, now)
    deadline = seconds_at(given.deadline or options.deadline, now)
    keep = (options.keep if given.keep is None else given.keep).total_seconds()
    retry = codec.encode([given.attempts, None], "attempts") if given.attempts else None
    once = next(iter(_once_values(job, given)), None)
    made = [
        RunRecord(
            run_id,
            job.name,
            call.arguments,
            with_hosts(call.shape, given.host),
            queue=given.queue or options.queue,
            priority=options.priority if given.priority is None else given.priority,
            enqueued_at=now,
            run_at=now,
            kept_for=keep,
            name=given.name,
            once=once,
            category=given.category or options.category,
            key=given.key,
            meta=meta,
            site=site,
            sensitive=options.sensitive,
            retry=retry,
            options=further,
            start_by=start_by,
            deadline=deadline,
        )
        for run_id, call, meta in drafts
    ]
    if due := seconds_at(given.at or given.delay or given.debounce, now):
        made = [decide(run, Delay(due), now) for run in made]
    # A merge would move a run of an ordered job ahead of others.
    if not (given.debounce or (given.unique and not options.ordered)):
        return made
    unique = (
        run._replace(fingerprint=uniqueness.fingerprint(run, _identity(job, run.arguments)))
        for run in made
    )
    return [uniqueness.following(run, given.after) for run in unique]


def _further_options(job: JobInfo, given: RunOptions, is_echo: bool) -> str | None:
    """For `RunRecord.options`."""
    further = job.options.for_each_run()
    if given.keep is not None and job.name.startswith("@"):  # Or the consumer's would apply.
        further["keep"] = given.keep
    if given.when == "finished":
        further["when"] = given.when
    if given.timeout:
        further["timeout"] = given.timeout
    if given.deadline:
        further["deadline"] = given.deadline
    if given.keep_failed is not None:
        further["keep_failed"] = given.keep_failed
    if former := _once_values(job, given)[1:]:
        further["former_once"] = former
    if is_echo:
        further["is_echo"] = True
    if given.debounce:
        further["debounce"] = True
    if isinstance(given.expires, timedelta):
        further["expires"] = given.expires
    return codec.encode(further, "the options") if further else None


def _once_values(job: JobInfo, given: RunOptions) -> list[str]:
    """That of `RunRecord.once`, and then those that the job's former names would have made."""
    if not given.once:
        return []
    alias = consumer_alias(given.queue or "")  # Another sender may know the job by no other name.
    names = [alias, *job.names] if alias in job.aliases else job.names
    return [f"{name}\t{given.once}" for name in dict.fromkeys(names)]


def _identity(job: JobInfo, arguments: str) -> str:
    """The same for equal calls, whether an argument is given by position or by name."""
    args, kwargs = codec.decode(arguments)
    bound = job.parameters.signature.bind(*args, **kwargs)
    return codec.canonical(codec.encode_call(job.name, bound.args, bound.kwargs))
