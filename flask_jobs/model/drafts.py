"""The record of a run that a schedule is about to make."""

from flask_jobs.model import codec, declared
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.parameters import ANY_SHAPE, with_hosts
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.schedules import Rule, ScheduleRecord

_ARGUMENTS_NAMED = 20
"""In a run's shape, which must fit into an entry of PostgreSQL's index."""


def draft(schedule: ScheduleRecord, rule: Rule, job: JobInfo, now: float) -> RunRecord:
    """For no slot in particular."""
    has_policy = rule.attempts or rule.retry_in
    return RunRecord(
        new_id(),
        job.name,
        arguments=codec.encode_call(job.name, rule.args, rule.kwargs),
        shape=_shape(job.parameters.shape(len(rule.args), rule.kwargs), schedule, rule),
        queue=rule.queue or job.options.queue,
        priority=job.options.priority if rule.priority is None else rule.priority,
        enqueued_at=now,
        run_at=now,
        category=job.options.category,
        key=rule.key,
        meta=codec.encode(rule.meta, "meta") if rule.meta else None,
        sensitive=job.options.sensitive or rule.sensitive,
        schedule=schedule.name,
        previous_slot=schedule.last_slot,
        next_slot=schedule.next_at,
        serial=rule.is_serial,
        retry=codec.encode([rule.attempts, rule.retry_in], "retries") if has_policy else None,
    ).with_defaults(job.options.for_each_run())


def draft_for_event(listener: ScheduleRecord, rule: Rule, job: JobInfo, now: float) -> RunRecord:
    """Each event gets its run, whatever `overlap` says: an event never comes round again."""
    shape = _shape(ANY_SHAPE, listener, rule)
    return draft(listener, rule, job, now)._replace(shape=shape, event=rule.on, serial=False)


def _shape(call: str, schedule: ScheduleRecord, rule: Rule) -> str:
    """It keeps the run from a worker whose release lacks the schedule or one of its secrets."""
    needed = [declared.argument_name(schedule.name, p) for p in declared.places(vars(rule))]
    return "\n".join([with_hosts(call, rule.host), *needed[-_ARGUMENTS_NAMED:]])
