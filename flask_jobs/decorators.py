"""The decorators that declare jobs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from blinker import Signal

from flask_jobs import timing
from flask_jobs.client.job import Job
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import consumer_alias
from flask_jobs.model.options import JOB_IDENTITY, JOB_OPTIONS, JobKeywords
from flask_jobs.model.run_limits import Limit
from flask_jobs.model.schedule_fields import ScheduleKeywords
from flask_jobs.model.schedules import SCHEDULE_OPTIONS, Fields, Rule, parse_layer, with_trigger
from flask_jobs.model.values import validators
from flask_jobs.registry.catalog import check_arguments, with_plain_arguments
from flask_jobs.registry.definition import Declaration, Definition
from flask_jobs.registry.registry import Registry
from flask_jobs.schedules.events import SignalBridge
from flask_jobs.timing import Cron, Duration, Trigger

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_SCHEDULE_KEYWORDS = SCHEDULE_OPTIONS | {"schedule_name": validators.name}


class DoesWork(Protocol[P, R_co]):
    def do_work(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Decorator(Protocol):
    @overload
    def __call__(self, target: type[DoesWork[P, R]], /) -> Job[P, R]: ...
    @overload
    def __call__(self, target: Callable[P, R], /) -> Job[P, R]: ...


class BareOrCalled(Protocol[Q]):
    """A decorator that works as `@jobs.daily`, `@jobs.daily(at=...)` or `jobs.daily(f, at=...)`."""

    @overload
    def __call__(self, target: type[DoesWork[P, R]], /, **options: Any) -> Job[P, R]: ...
    @overload
    def __call__(self, target: Callable[P, R], /, **options: Any) -> Job[P, R]: ...
    @overload
    def __call__(self, *args: Q.args, **kwargs: Q.kwargs) -> Decorator: ...


def _bare_or_called(method: Callable[Concatenate[Any, Q], Decorator]) -> BareOrCalled[Q]:
    @functools.wraps(method)
    def dispatch(self: Any, /, *args: Any, **options: Any) -> Any:
        if args and callable(args[0]):
            return method(self, *args[1:], **options)(args[0])
        return method(self, *args, **options)

    return cast(BareOrCalled[Q], dispatch)


class Decorators:
    """The declaring half of `JobScheduler`. A bad value fails here, as the module is imported."""

    def __init__(self) -> None:
        self._registry = Registry()
        self._bridge = SignalBridge(self._registry)

    @_bare_or_called
    def job(self, **options: Unpack[JobKeywords]) -> Decorator:
        """Register a job that runs when it is enqueued."""
        return self._declare(options)

    @_bare_or_called
    def minutely(self, **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run at the start of every minute."""
        return self.cron("* * * * *", **options)

    @_bare_or_called
    def hourly(self, minute: int = 0, **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run every hour, at `minute` past."""
        return self.cron(timing.hourly(minute), **options)

    @_bare_or_called
    def daily(self, at: str | time = "00:00", **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run every day at a time such as "02:30" or "2:30 PM"."""
        return self.cron(timing.daily(at), **options)

    @_bare_or_called
    def weekly(
        self,
        on: str | Sequence[str] = "mon",
        at: str | time = "00:00",
        **options: Unpack[ScheduleKeywords],
    ) -> Decorator:
        """Run every week on days such as "mon", "mon,thu" or "mon-fri"."""
        return self.cron(timing.weekly(on, at), **options)

    @_bare_or_called
    def monthly(
        self, day: int | str = 1, at: str | time = "00:00", **options: Unpack[ScheduleKeywords]
    ) -> Decorator:
        """Run every month on a day from 1 to 28, or on the "last"."""
        return self.cron(timing.monthly(day, at), **options)

    def every(
        self,
        interval: Duration,
        *,
        delay: Duration | None = None,
        starting_at: str | time | None = None,
        **options: Unpack[ScheduleKeywords],
    ) -> Decorator:
        """Run on a fixed grid that begins at once, after `delay`, or at the next `starting_at`."""
        trigger = {"every": interval, "delay": delay, "starting_at": starting_at}
        return self._declare(options, parse_layer(trigger))

    def cron(self, expression: str, **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run by a cron line: five fields as in crontab, or six with seconds first."""
        return self._declare(options, parse_layer({"cron": expression}))

    def schedule(self, trigger: Trigger, **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run by any object that has `next_after(datetime) -> datetime | None`."""
        if type(trigger) is Cron:
            fields = {"cron": trigger.expression, "timezone": trigger.timezone}
            return self._declare(options, parse_layer(fields))
        if not isinstance(trigger, Trigger) or isinstance(trigger, type):
            raise InvalidValue(
                "trigger",
                f"{trigger!r} is not an object with next_after, such as Cron('0 8 * * *').",
            )
        validators.parse_value(
            "trigger", trigger, lambda t: timing.upcoming(t, datetime.now(UTC), 1)
        )
        return self._declare(options, {"custom": f"By {type(trigger).__name__}"}, custom=trigger)

    def on(self, event: str | Signal, **options: Unpack[ScheduleKeywords]) -> Decorator:
        """Run on "application_start", on an event that `emit` raises, or on a blinker signal."""
        if not isinstance(event, Signal):
            return self._declare(options, parse_layer({"on": event}))

        def decorate(target: Any) -> Any:
            job = options.get("name") or getattr(target, "__name__", "")
            return self.on(self._bridge.event_for(event, job), **options)(target)

        return decorate

    def consumer(self, queue: str, /, **options: Unpack[JobKeywords]) -> Decorator:
        """Run once for each message that `send` puts on `queue`, oldest first."""
        queue = validators.parse_value("queue", queue, validators.name)
        return self._declare({**options, "queue": queue}, consumer_of=queue)

    def limit(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: str | None = None,
        per_key: bool = False,
    ) -> Limit:
        """Declare a limit for the `limits` of several jobs. It counts all their runs together."""
        limit = Limit.shared(name, concurrency=concurrency, rate=rate, per_key=per_key)
        self._registry.add_limit(limit)
        return limit

    def _declare(
        self,
        given: Mapping[str, Any],
        trigger: Fields | None = None,
        *,
        custom: Trigger | None = None,
        consumer_of: str | None = None,
    ) -> Decorator:
        if given.get("limits") is not None:
            given = {**given, "limits": self._registry.limits_meant_by(given["limits"])}
        parsers = JOB_IDENTITY | JOB_OPTIONS | (_SCHEDULE_KEYWORDS if trigger else {})
        options = validators.without_none(validators.parse_fields(given, parsers))
        fields = {
            name: value for name, value in options.items() if trigger and name in SCHEDULE_OPTIONS
        }
        fields = with_trigger(fields, validators.without_none(trigger or {}))
        job_options = {
            name: value
            for name, value in options.items()
            if name in JOB_OPTIONS and name not in fields
        }
        aliases = options.get("aliases", ())
        if consumer_of:
            aliases += (consumer_alias(consumer_of),)
        aliases = tuple(dict.fromkeys(aliases))

        def decorate(target: Any) -> Any:
            if isinstance(target, Job):
                part = Definition.of(target._definition.target, target.name)
            else:
                part = Definition.of(target, options.get("name"))
            part = replace(
                part, name=options.get("name", part.name), aliases=aliases, given=job_options
            )
            # Checks use a copy, or the job would remember annotations that cannot be resolved yet.
            trial = Definition.of(part.target, part.name)
            if trigger:
                plain = with_plain_arguments(trial, fields)
                check_arguments(trial, Rule.checked(plain | {"job": part.name}))
                schedule = Declaration(plain, custom, options.get("schedule_name"))
                part = replace(part, declarations=(schedule,))
            if consumer_of:
                part.parameters.check(part.name, ["a message"], {})
            self._registry.add_job(part)
            job: Job[..., Any] = Job(self._registry, part)
            self._registry.skipped_decorators.watch(job, "the job's decorator")
            return job

        return decorate
