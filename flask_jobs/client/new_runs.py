"""Turns checked calls and their options into the records of new runs."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from flask_jobs import clock
from flask_jobs.client.run_options import RunOptions
from flask_jobs.lifecycle.events import Delay
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model import codec, uniqueness
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo, consumer_alias
from flask_jobs.model.parameters import with_hosts
from flask_jobs.model.runs import RunRecord, seconds_at


class CheckedCall(NamedTuple):
    """A call that fits its job, as it is stored."""

    shape: str
    arguments: str


Draft = tuple[str, CheckedCall, str | None]
"""A run's id, its call and its `meta`."""


def check_options(job: JobInfo, given: RunOptions) -> None:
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


def records(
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
