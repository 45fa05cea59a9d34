"""The jobs, declared schedules and hooks of one app, with that app's settings applied."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from flask import Flask

from flask_jobs import masking
from flask_jobs.database.database import Database
from flask_jobs.database.transaction import Transaction
from flask_jobs.log import logger
from flask_jobs.model.errors import InvalidArguments, InvalidValue, NotFound, did_you_mean
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JobOptions
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Lane, RunRecord, to_datetime
from flask_jobs.model.schedules import (
    APPLICATION_START,
    END_EVENTS,
    PLACEMENT,
    Fields,
    Rule,
    ScheduleRecord,
    declared_fields,
    stack,
)
from flask_jobs.model.settings import Settings
from flask_jobs.model.values import codec, declared
from flask_jobs.model.values.parameters import split_shape
from flask_jobs.model.workers import ReleaseRecord
from flask_jobs.registry import schedule_names
from flask_jobs.registry.definition import Declaration, Definition, merge, numbered
from flask_jobs.registry.hooks import EnqueueHook, Guard, Hook, Wrapper
from flask_jobs.registry.registry import Registry
from flask_jobs.registry.schedule_names import Identity
from flask_jobs.registry.secret_arguments import SecretArguments
from flask_jobs.store import schedules, workers
from flask_jobs.timing import Trigger


class Catalog:
    def __init__(self, registry: Registry, app: Flask, settings: Settings) -> None:
        self.version = registry.version
        self._settings = settings
        entries = registry.entries.of(app)
        hooks = [hook for hook in entries if isinstance(hook, Hook)]
        self.wrappers: list[Wrapper] = [f for kind, f in hooks if kind == "around_run"]
        self.enqueue_hooks: list[EnqueueHook] = [f for kind, f in hooks if kind == "before_enqueue"]
        self.guards: list[Guard] = [f for kind, f in hooks if kind == "admin_guard"]
        self._definitions = [_with_defaults(job, settings) for job in merge(entries).values()]
        self.jobs = {name: job for job in self._definitions for name in job.names}
        """By every name, former ones included."""
        self.skipped_decorators = registry.skipped_decorators.mistakes()
        self._secret_arguments = SecretArguments(app.config)
        self._declare([])
        jobs = codec.encode({n: job.outline() for n, job in sorted(self.jobs.items())}, "the jobs")
        # The id must not depend on what is stored, so it goes by the names of a new database.
        self._release = ReleaseRecord(_digest(jobs, *sorted(self.fireable)), jobs, "[]")
        self._logged: set[str] = set()
        self._is_recognised = False

    @property
    def release(self) -> ReleaseRecord:
        names = sorted([*self.declared, *self.declared_arguments])
        return self._release._replace(schedules=codec.encode(names, "schedules"))

    def recognise(self, stored: list[ScheduleRecord]) -> None:
        """Have the declarations go by the names that they are stored under."""
        self._declare(stored)
        self._is_recognised = True
        for mistake in [m for m in self.mistakes if m not in self._logged]:
            self._logged.add(mistake)
            logger.error(mistake)

    def job(self, name: str) -> Definition:
        try:
            return self.jobs[name]
        except KeyError:
            hint = did_you_mean(name, self.jobs)
            raise NotFound(f"There is no job called {name!r}.{hint}") from None

    def counterpart(self, declared: Definition) -> Definition:
        """This app's form of a job that the app's code holds."""
        if not (job := self.job(declared.name)).has_code_of(declared):
            raise NotFound(
                f"This {job.name} was declared for another app, and the current app would run "
                "other code under its name. Enqueue it in its own app, or give it another name=."
            )
        return job

    def names_of(self, job: str) -> tuple[str, ...]:
        return self.jobs[job].names if job in self.jobs else (job,)

    def among(self, names: Collection[str] | None) -> dict[str, Definition]:
        """Like `jobs`, with only these. None means all."""
        return (
            self.jobs if names is None else {n: j for n, j in self.jobs.items() if j.name in names}
        )

    def fireable_for(self, names: Collection[str] | None) -> list[str]:
        """Like `fireable`, for the schedules of only these jobs."""
        if names is None:
            return self.fireable
        jobs = self.among(names)
        theirs = (name for name, its in self.declarations.items() if its.fields["job"] in jobs)
        return [*jobs, *(needs_for(name, self.declared[name]) for name in theirs)]

    def unpaused(self, ready: list[Lane], paused: Pauses) -> list[Lane]:
        if not (paused.everything or paused.queues or paused.jobs):
            return ready
        return [lane for lane in ready if not paused.holding(lane.queue, self.names_of(lane.job))]

    def find(self, db: Transaction, job: str) -> JobInfo | None:
        """A job of this process or, failing that, of the newest release that has it."""
        return self.jobs.get(job) or workers.jobs_beside(db, job).get(job)

    def is_as_decorated(self, schedule: str, rule: Rule) -> bool:
        """Whether a decorator in this process says which call the schedule makes, and for what."""
        if (declaration := self._decorated.get(schedule)) is None:
            return False
        if (given := Rule.from_fields(declaration.fields)).job not in self.names_of(rule.job):
            return False
        call = declared.with_values(vars(rule), self.fields_of(schedule))
        return (given.on, given.args, given.kwargs) == (rule.on, call["args"], call["kwargs"])

    def fields_of(self, schedule: str) -> Fields:
        """What this process declares for the schedule, with the values of its arguments."""
        return self.declarations[schedule].fields if schedule in self.declarations else {}

    def arguments_of(self, run: RunRecord, database: Database) -> str:
        """`run.arguments`, with those that this process declares for its schedule."""
        if not (run.schedule and split_shape(run.shape).declared):
            return run.arguments
        if not self._is_recognised:  # Or `sync-2` might stand for another of the job's schedules.
            self.recognise(database.read(schedules.declared))
        args, kwargs = codec.decode(run.arguments)
        call = declared.with_values({"args": args, "kwargs": kwargs}, self.fields_of(run.schedule))
        return codec.encode_call(run.job, call["args"], call["kwargs"])

    def trigger(self, schedule: ScheduleRecord, rule: Rule) -> Trigger | None:
        """None for an event's schedule, and for a custom trigger that only other code has."""
        if rule.custom and schedule.name in self.declarations:
            return self.declarations[schedule.name].custom
        return rule.trigger(to_datetime(schedule.anchor))

    def _declare(self, stored: list[ScheduleRecord]) -> None:
        settings, by_job = self._settings, defaultdict(list)
        keys = {key: self._present_name(key, layer) for key, layer in settings.schedules.items()}
        # An entry under a former name comes first, so that one under the present name overrides it.
        keys = dict(sorted(keys.items(), key=lambda pair: pair[0] == pair[1]))
        config = {name: settings.schedules[key] for key, name in keys.items()}
        for schedule in stored:
            if schedule.declared and (job := self.jobs.get(codec.decode(schedule.declared)["job"])):
                by_job[job.name].append(schedule)
        decorated: dict[str, Declaration] = {}
        identities: dict[str, Fields] = {}
        former_names: dict[str, str] = {}
        for job in self._definitions:
            defaults = {"job": job.name, "timezone": settings.timezone}
            fields = [defaults | declaration.fields for declaration in job.declarations]
            ours = [Identity.of(its_fields, number) for number, its_fields in enumerate(fields)]
            secret = {place for its in fields for place in self._secret_arguments.of(job, its)}
            names = schedule_names.recognise(job, ours, secret, by_job[job.name], config)
            for number, (name, former) in enumerate(names):
                decorated[name] = replace(job.declarations[number], fields=fields[number])
                identities[name] = {"identity": tuple(ours[number])}
                if former:
                    former_names[name] = former
        declarations, mistakes = dict(decorated), []
        for key, name in keys.items():
            layer = settings.schedules[key]
            base = declarations.get(name) or Declaration(
                {"job": name, "timezone": settings.timezone}
            )
            given = layer.keys() & {"args", "kwargs"}
            if any(masking.was_decrypted("JOBS_SCHEDULES", key, field) for field in given):
                layer = layer | {"sensitive": True}
            try:
                declarations[name] = self._configured(base, layer)
            except (InvalidValue, NotFound) as error:  # It must not stop the other schedules.
                mistakes.append(f"JOBS_SCHEDULES[{key!r}] is ignored: {error}")

        masking.never_mask(
            [*self.jobs, *declarations, *(j.options.queue for j in self._definitions)]
        )
        for each in declarations.values():
            masking.never_mask(text for text in each.fields.values() if isinstance(text, str))
        self.secrets = {
            name: self._secret_arguments.of(self.jobs[each.fields["job"]], each.fields)
            for name, each in declarations.items()
        }
        """For each declared schedule, the arguments that are not stored."""
        layers = {
            name: declared.without_values(each.fields, self.secrets[name])
            for name, each in declarations.items()
        }
        self._decorated = decorated
        self.declarations = declarations
        self.former_names = former_names
        """The stored names of schedules that have just been given a `schedule_name`."""
        self.mistakes = mistakes
        """Entries of `JOBS_SCHEDULES` that had to be left out."""
        self.declared = {
            name: codec.encode(layer | identities.get(name, {}), f"the schedule {name}")
            for name, layer in layers.items()
        }
        self.declared_arguments = frozenset(
            declared.argument_name(name, place)
            for name, each in declarations.items()
            for place in declared.arguments(each.fields)
        )
        """Those that this process can supply to a run."""
        self.fireable = [*self.jobs, *(needs_for(*pair) for pair in self.declared.items())]
        """The values of `ScheduleRecord.needs` that this process can fire."""

    def _present_name(self, key: str, layer: Fields) -> str:
        """An entry of `JOBS_SCHEDULES` goes on changing a decorator's schedule after a rename."""
        if any(key in job.schedule_names() for job in self._definitions):
            return key
        renamed = (
            numbered(job.name, number)
            for job in self._definitions
            for alias in job.aliases
            if layer.get("job", alias) == alias
            and (number := schedule_names.number_in(key, alias))
            and number <= len(job.declarations)
        )
        return next(renamed, key)

    def _configured(self, base: Declaration, layer: Fields) -> Declaration:
        fields = stack(base.fields, layer)
        rule = Rule.checked(fields)
        job = self.job(rule.job)
        check_arguments(job, rule)
        return replace(base, fields=with_plain_arguments(job, fields))


def _with_defaults(definition: Definition, settings: Settings) -> Definition:
    """Fill in the job's options from the app's defaults.

    A queue, priority or host on which its schedules' decorators agree overrides the default.
    """
    said = {o: {d.fields[o] for d in definition.declarations if o in d.fields} for o in PLACEMENT}
    agreed = {option: values.pop() for option, values in said.items() if len(values) == 1}
    options = JobOptions(**settings.defaults | agreed | definition.given)
    if options.ordered:
        options = replace(options, concurrency=1)
    return replace(definition, options=options)


def with_plain_arguments(job: JobInfo, layer: Fields) -> Fields:
    """A layer of a schedule, with its arguments as they are stored."""
    plain = dict(layer)
    try:
        if args := layer.get("args"):
            plain["args"], _ = codec.decode(job.encode_call(args, {}))
    except InvalidArguments as error:
        raise InvalidValue("args", str(error)) from None
    try:
        if kwargs := layer.get("kwargs"):
            _, plain["kwargs"] = codec.decode(job.encode_call((), kwargs))
    except InvalidArguments as error:
        raise InvalidValue("kwargs", str(error)) from None
    return plain


def check_arguments(job: JobInfo, rule: Rule) -> None:
    """Refuse a schedule whose arguments do not fit its job. An event may bring the missing ones."""
    try:
        if rule.is_timed or rule.run_on_start or rule.on == APPLICATION_START:
            job.parameters.check(job.name, rule.args, rule.kwargs)
        elif rule.on in END_EVENTS:
            job.parameters.check(
                job.name, rule.args, rule.kwargs | job.parameters.narrow({"run": 0})
            )
        else:
            job.parameters.check_part(job.name, rule.args, rule.kwargs)
        job.parameters.annotations.to_plain(job.name, rule.args, rule.kwargs)
    except InvalidArguments as error:
        raise InvalidValue("kwargs" if rule.kwargs else "args", str(error)) from None


def needs_for(schedule: str, declaration: str) -> str:
    """The same whatever the values of its secrets, so a new one makes no new release."""
    return f"#{_digest(schedule, declared.as_text(declared_fields(declaration)))}"


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
