"""The jobs and declared schedules of one app: the registry with that app's settings applied."""

import hashlib
from dataclasses import replace

from flask_jobs.log import logger
from flask_jobs.model import codec
from flask_jobs.model.errors import InvalidArguments, InvalidValue, NotFound, did_you_mean
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.options import JobOptions
from flask_jobs.model.runs import to_datetime
from flask_jobs.model.schedules import APPLICATION_START, Fields, Rule, ScheduleRecord, stack
from flask_jobs.model.settings import Settings
from flask_jobs.model.workers import ReleaseRecord
from flask_jobs.registry.definition import Declaration, Definition
from flask_jobs.registry.registry import Registry
from flask_jobs.store import workers
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import Trigger


class Catalog:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        self.version = registry.version
        self.jobs: dict[str, Definition] = {}
        """By every name, former ones included."""
        self.declarations: dict[str, Declaration] = {}
        self.mistakes: list[str] = []
        """Entries of `JOBS_SCHEDULES` that had to be left out."""
        for definition in registry.definitions.values():
            self._add_job(definition, settings)
        for name, layer in settings.schedules.items():
            self._configure(name, layer, settings)

        self.declared = {
            name: codec.encode(dict(sorted(declaration.fields.items())), f"the schedule {name}")
            for name, declaration in self.declarations.items()
        }
        self.fireable = [*self.jobs, *(needs_for(n, text) for n, text in self.declared.items())]
        """The values of `ScheduleRecord.needs` that this process can fire."""
        jobs = codec.encode({n: job.outline() for n, job in sorted(self.jobs.items())}, "the jobs")
        self.release = ReleaseRecord(
            id=_digest(jobs, *sorted(self.fireable)),
            jobs=jobs,
            schedules=codec.encode(sorted(self.declared), "the schedules"),
        )

    def job(self, name: str) -> Definition:
        try:
            return self.jobs[name]
        except KeyError:
            hint = did_you_mean(name, self.jobs)
            raise NotFound(f"There is no job called {name!r}.{hint}") from None

    def names_of(self, job: str) -> tuple[str, ...]:
        return self.jobs[job].names if job in self.jobs else (job,)

    def find(self, db: Transaction, job: str) -> JobInfo | None:
        """A job of this process or, failing that, of the newest release that has it."""
        if job in self.jobs:
            return self.jobs[job]
        releases = reversed(workers.releases(db).values())
        return next((i[job] for r in releases if job in (i := r.job_infos())), None)

    def is_as_decorated(self, schedule: str, rule: Rule) -> bool:
        """Whether a decorator in this process says which call the schedule makes, and for what."""
        job = self.jobs.get(rule.job)
        if job is None or (declaration := job.schedules().get(schedule)) is None:
            return False
        given = Rule.of(declaration.fields | {"job": rule.job})
        return (given.on, given.args, given.kwargs) == (rule.on, rule.args, rule.kwargs)

    def trigger(self, schedule: ScheduleRecord, rule: Rule) -> Trigger | None:
        """None for an event's schedule, and for a custom trigger that only other code has."""
        if rule.custom and schedule.name in self.declarations:
            return self.declarations[schedule.name].custom
        return rule.trigger(to_datetime(schedule.anchor))

    def _add_job(self, definition: Definition, settings: Settings) -> None:
        job = replace(definition, options=JobOptions(**settings.defaults | definition.given))
        self.jobs |= dict.fromkeys(job.names, job)
        for name, declaration in definition.schedules().items():
            fields = {"job": job.name, "timezone": settings.timezone} | declaration.fields
            self.declarations[name] = replace(declaration, fields=fields)

    def _configure(self, name: str, layer: Fields, settings: Settings) -> None:
        """Lay config over code. A bad entry must not stop the other schedules, so it is logged."""
        base = self.declarations.get(name) or Declaration(
            {"job": name, "timezone": settings.timezone}
        )
        fields = stack(base.fields, layer)
        try:
            rule = Rule.checked(fields)
            check_arguments(self.job(rule.job), rule)
        except (InvalidValue, NotFound) as error:
            self.mistakes.append(f"JOBS_SCHEDULES[{name!r}] is ignored: {error}")
            logger.error(self.mistakes[-1])
        else:
            self.declarations[name] = replace(base, fields=fields)


def check_arguments(job: JobInfo, rule: Rule) -> None:
    """Refuse a schedule whose arguments do not fit its job. An event may bring the missing ones."""
    try:
        if rule.is_timed or rule.run_on_start or rule.on == APPLICATION_START:
            job.parameters.check(job.name, rule.args, rule.kwargs)
        else:
            job.parameters.check_part(job.name, rule.args, rule.kwargs)
    except InvalidArguments as error:
        raise InvalidValue("kwargs" if rule.kwargs else "args", str(error)) from None


def needs_for(schedule: str, declared: str) -> str:
    return f"#{_digest(schedule, declared)}"


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
