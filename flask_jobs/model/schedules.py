"""A schedule's record, and the rule that its fields make, wherever they were given.

A schedule is a stack of layers, each a dict of fields: code, then config, then run-time edits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, Self

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JOB_OPTIONS, options_of
from flask_jobs.model.runs import RunRecord, new_id
from flask_jobs.model.schedule_fields import Overlap, ScheduleFields
from flask_jobs.model.values import codec, declared, validators
from flask_jobs.model.values.parameters import ANY_SHAPE, with_hosts
from flask_jobs.timing import (
    CatchUp,
    Cron,
    Interval,
    Trigger,
    first_slot,
    moment_of,
    stored_zone,
)

Fields = dict[str, Any]

APPLICATION_START = "application_start"
END_EVENTS = {
    "signal job-succeeded": {"succeeded"},
    "signal job-failed": {"failed"},
    "signal job-cancelled": {"cancelled"},
    "signal job-finished": {"succeeded", "failed", "cancelled"},
}
"""What `@jobs.on(job_failed)` and the like listen to, each with the stages that raise it."""
INTERVAL_FIELDS = ("every", "starting_at", "delay")
TRIGGER_FIELDS = (*INTERVAL_FIELDS, "cron", "custom")
PLACEMENT = ("queue", "priority", "host")
"""Options of a job that each of its schedules may set for itself."""
_TRIGGER_KINDS = ("every", "cron", "custom")

SCHEDULE_FIELDS = options_of(ScheduleFields)
SCHEDULE_OPTIONS = {
    name: option
    for name, option in SCHEDULE_FIELDS.items()
    if name not in ("job", "on", *TRIGGER_FIELDS) and (name in PLACEMENT or name not in JOB_OPTIONS)
}
"""The fields that a decorator's keywords set for its own schedule, and not for the whole job."""


def parse_layer(given: Mapping[str, object]) -> Fields:
    layer = validators.parse_fields(given, SCHEDULE_FIELDS)
    if layer.get("every") and layer.get("cron"):
        raise InvalidValue("cron", "give either an interval (every) or cron, not both.")
    cron = given.get("cron")
    if cron is not None and (zone := Cron(str(cron)).timezone):  # It begins with CRON_TZ=.
        return with_trigger(layer, {"timezone": zone.key})
    return layer


def with_trigger(options: Fields, trigger: Fields) -> Fields:
    """A cron line may bring a time zone of its own, which an option must not contradict."""
    if len({options.get("timezone"), trigger.get("timezone")} - {None}) > 1:
        problem = f"the cron line is in {trigger['timezone']}. Give only one of the two."
        raise InvalidValue("timezone", problem)
    return options | trigger


def stack(lower: Fields, upper: Fields) -> Fields:
    """`upper` over `lower`. A layer that names a trigger replaces the one beneath it whole."""
    if any(upper.get(kind) for kind in _TRIGGER_KINDS):
        lower = {name: value for name, value in lower.items() if name not in TRIGGER_FIELDS}
    return lower | upper


@dataclass(frozen=True)
class Rule(ScheduleFields):
    """What a schedule's layers come to, with the defaults filled in."""

    custom: str | None = None
    """Describes a trigger object, which only the code that declares it can compute."""
    sensitive: bool = False
    """Whether its arguments come from encrypted config."""

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        return cls(**{name: value for name, value in fields.items() if value is not None})

    @classmethod
    def checked(cls, fields: Fields) -> Self:
        """The rule for stacked layers, or an error if they do not make a whole one."""
        if not fields.get("job"):
            raise InvalidValue("job", "say which job the schedule runs.")
        rule = cls.from_fields(fields)
        for name in ("starting_at", "delay"):
            if fields.get(name) is not None and not rule.every:
                raise InvalidValue(
                    name, "it applies only to an interval. Give every, such as '1h'."
                )
        if not (rule.is_timed or rule.on):
            raise InvalidValue("every", "say when it runs, with every, cron or on.")
        if rule.of and rule.on not in END_EVENTS:
            raise InvalidValue("of", "it is for a run's end, as in @jobs.on(job_failed, of=...).")
        if rule.window[1] < rule.window[0]:
            raise InvalidValue("end", "it is before the start.")
        return rule

    @property
    def window(self) -> tuple[float, float]:
        """The first and the last time at which it makes runs."""

        def seconds(bound: date, *, is_end: bool) -> float:
            return moment_of(bound, stored_zone(self.timezone), is_end=is_end).timestamp()

        first = seconds(self.start, is_end=False) if self.start else -math.inf
        last = seconds(self.end, is_end=True) if self.end else math.inf
        return first, last

    def is_open_at(self, moment: float) -> bool:
        return self.window[0] <= moment <= self.window[1]

    @property
    def is_timed(self) -> bool:
        return bool(self.every or self.cron or self.custom)

    @property
    def is_serial(self) -> bool:
        """Whether its runs go one at a time, in order."""
        return self.overlap != Overlap.ALLOW or self.catch_up == CatchUp.ALL

    @property
    def follows_the_wall_clock(self) -> bool:
        """Whether its time zone matters."""
        return bool(self.cron or self.starting_at or (self.every and self.every.days))

    def has_slots_of(self, other: "Rule") -> bool:
        """Whether both rules name the same slots."""
        compared = (*TRIGGER_FIELDS, "timezone") if self.follows_the_wall_clock else TRIGGER_FIELDS
        is_same = all(getattr(self, name) == getattr(other, name) for name in compared)
        return is_same and self.window == other.window

    def has_anchor_of(self, other: "Rule") -> bool:
        """Whether both are intervals whose grids go through the same point."""
        is_same_zone = self.starting_at is None or self.timezone == other.timezone
        return (
            bool(self.every and other.every)
            and self.starting_at == other.starting_at
            and is_same_zone
        )

    def anchor_from(self, now: datetime, *, with_delay: bool) -> datetime:
        """Where the grid of an interval begins, if it is set up at `now`."""
        zone = stored_zone(self.timezone)
        if self.start is None or not self.every:
            delay = self.delay if with_delay else None
            return first_slot(now, delay=delay, starting_at=self.starting_at, timezone=zone)
        start = datetime.fromtimestamp(self.window[0], UTC)
        first = first_slot(start, delay=self.delay, starting_at=self.starting_at, timezone=zone)
        return Interval(self.every, first, zone, self.starting_at).next_after(now) or first

    def trigger(self, anchor: datetime) -> Trigger | None:
        """The trigger that the fields describe. There is none for an event or a custom one."""
        if self.cron:
            return Cron.stored(self.cron, stored_zone(self.timezone))
        if self.every:
            return Interval(self.every, anchor, stored_zone(self.timezone), self.starting_at)
        return None


def declared_fields(declared: str | None) -> Fields:
    fields: Fields = codec.decode(declared) or {}
    fields.pop("identity", None)
    return fields


class ScheduleRecord(NamedTuple):
    """A row of the schedules table."""

    name: str
    declared: str | None = None
    """The fields from code and config, encoded, with a `Declared` for each secret. A decorator's
    also have its `identity`. None for a schedule made at run time."""
    edits: str = "{}"
    release: str | None = None
    """The release whose declaration this is."""
    retired: bool = False
    """Whether it is no longer declared."""
    anchor: float = 0.0
    """A point on an interval's grid."""
    next_at: float | None = None
    last_slot: float | None = None
    moved_at: float = 0.0
    """When `next_at` was last worked out, which shows if the clock has since been put back."""
    untrimmed: bool = False
    """Whether it may have more history than it keeps."""

    # Copies of what the fields say, for queries.
    job: str = ""
    title: str | None = None
    listens_to: str | None = None
    on_start: bool = False
    is_expected: bool = False
    """Whether it has `expect_within`."""
    needs: str = ""
    """What a process must have to fire it: this very declaration, or else the job. Empty
    once its declaration is known to have been removed or renamed."""

    def fields(self) -> Fields:
        return stack(declared_fields(self.declared), codec.decode(self.edits))

    def rule(self) -> Rule:
        return Rule.from_fields(self.fields())


# The record of a run that a schedule is about to make.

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
