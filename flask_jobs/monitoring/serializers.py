"""Runs and schedules as JSON values that are safe to show to an operator.

The admin pages, their JSON API and the command line all show only what these return.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.details import Attempt, Message, Step
from flask_jobs.client.run import Run
from flask_jobs.client.selection import known_jobs
from flask_jobs.lifecycle import joins, listeners
from flask_jobs.masking import Masker
from flask_jobs.model import masks
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.masks import HIDDEN
from flask_jobs.model.schedules import SCHEDULE_FIELDS
from flask_jobs.model.stats import ENDINGS, Figures
from flask_jobs.model.steps import Kind, StepRecord
from flask_jobs.model.values import codec
from flask_jobs.model.values.parameters import split_shape
from flask_jobs.monitoring.missing_jobs import jobs_at_work
from flask_jobs.monitoring.safe_values import digest, iso, own, own_fields, plain
from flask_jobs.monitoring.why_waiting import Reason, why_waiting
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.store import search, steps

_RUN = re.compile(r'{"\$":"run","v":"(\w+)"}')
"""A `Run` as it is stored. In a text, the quotes would be escaped."""
_LONG = "(too long to show here)"
STEPS_SHOWN, _UNREAD_SHOWN, _LINKS_SHOWN = 200, 10, 20

_NEVER_MASKED = [name for name in SCHEDULE_FIELDS if name not in ("args", "kwargs", "key", "meta")]


def figures_data(figures: Figures) -> dict[str, Any]:
    return {
        "runs": figures.ended.total(),
        **{ending.value: figures.ended[ending] for ending in ENDINGS},
        "failure_rate": figures.failure_rate,
        "duration": {f"p{n}": figures.duration.percentile(n) for n in (50, 95)},
        "wait": {f"p{n}": figures.wait.percentile(n) for n in (50, 95)},
    }


def series_data(series: Mapping[float, Figures]) -> list[dict[str, Any]]:
    return [{"at": iso(start)} | figures_data(figures) for start, figures in series.items()]


class Presenter:
    """Make one for each page or command: it remembers what it looks up."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known_jobs = cache(partial(known_jobs, client))
        self._jobs_at_work = cache(lambda: client.database.read(jobs_at_work))
        self._steps: dict[str, list[Step]] = {}
        self._maskers: dict[str, Masker] = {}

    def run(self, run: Run) -> dict[str, Any]:
        """What a list shows of a run."""
        record, progress, duration = run.record, run.progress, run.duration
        return {
            "id": record.id,
            "job": run.job,
            "state": record.state.value,
            "version": record.version,
            "name": self._label(run, record.name),
            "queue": record.queue,
            "priority": record.priority,
            "category": self._label(run, record.category),
            "key": self._label(run, record.key),
            "schedule": record.schedule,
            "scheduled_for": iso(record.slot),
            "missed": record.missed,
            "backfill": bool(record.backfill),
            "attempts": record.attempt,
            "enqueued_at": iso(record.enqueued_at),
            "run_at": iso(record.run_at),
            "started_at": own(run.started_at),
            "finished_at": iso(record.finished_at),
            "stage": record.stage,
            "is_waiting": record.is_waiting,
            "parent": record.parent,
            "parent_step": record.parent_step,
            "host": list(split_shape(record.shape).hosts),
            "expires": None if record.started_at else iso(record.start_by),
            "deadline": iso(record.deadline),
            "worker": record.worker,
            "seconds": None if duration is None else duration.total_seconds(),
            "progress": progress and progress._asdict() | {"percent": progress.percent},
            "cancel_requested": bool(record.cancel_requested) and not run.finished,
            "sensitive": self.is_sensitive(run),
            "error": self._unless_sensitive(run, run.error),
        }

    def run_in_full(self, run: Run, steps_before: int | None = None) -> dict[str, Any]:
        """With its latest steps, or the latest of those below a number."""
        record, read = run.record, self._client.database.read
        awaited = read(joins.prerequisites_of, record, _LINKS_SHOWN)
        latest = self._latest_steps(run)  # First, so that their secrets are masked in what follows.
        last_step = latest[-1].number if latest else None
        if steps_before:
            earlier = [step for step in run.steps() if step.number < steps_before]
            latest = self._learn_from(run, earlier[-STEPS_SHOWN:])
        return self.run(run) | {
            **self.arguments(run),
            "result": self._unless_sensitive(run, codec.decode(run.record.result)),
            "meta": self._unless_sensitive(run, run.meta or None),
            "message_count": run.record.message_count,
            "once": self._label(run, record.once and record.once.partition("\t")[2]),
            "keep_failed": own(record.option("keep_failed")),
            "subject": read(listeners.subject_of, run.id) if record.event else None,
            "last_step": last_step,
            "starts_after": self.links(awaited),
            "mentions": [] if self.is_sensitive(run) else self.links(_runs_in(run, latest)),
            "history": [self._attempt(run, attempt) for attempt in run.history()],
            "steps": [self._step(run, step) for step in latest],
            "failed_at_step": run.record.at_step if run.finished else None,
            "waits_at_step": run.record.at_step if run.record.is_waiting else None,
            "notifications": self._notifications(run),
        }

    def links(self, ids: list[str]) -> list[dict[str, Any]]:
        """What a link to each of these runs says."""
        found = self._client.database.read(search.in_full, ids) if ids else []
        return [
            own_fields(r, "id", "job", "stage")
            | {"name": self._label(Run(self._client, r), r.name)}
            for r in reversed(found)
        ]

    def waiting(self, run: Run) -> Reason | None:
        """Why it has not started, if it is queued."""
        if (reason := why_waiting(self._client, run.record)) is None:
            return None
        self._latest_steps(run)  # The topic of a wait may quote a secret from a step's result.
        return replace(reason, text=self._masker(run)(reason.text))

    def children(self, run: Run) -> dict[str, Any] | None:
        """The counts of its latest gather."""
        gathers = self._client.database.read(steps.gathers, [run.id])
        return self._counts(max(gathers, key=lambda gather: gather.number)) if gathers else None

    def arguments(self, run: Run) -> dict[str, Any]:
        args, kwargs = codec.decode(run.record.arguments)
        return self._call(run.record.job, args, kwargs, self._masker(run), self.is_sensitive(run))

    def steps_in_brief(self, run: Run, found: Sequence[Step]) -> list[dict[str, Any]]:
        self._latest_steps(run)  # A name may quote a secret from a step's result.
        fields = ("number", "kind", "children")
        return [own_fields(s.record, *fields) | {"name": self._label(run, s.name)} for s in found]

    def messages(self, run: Run, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """Nothing, for a sensitive run."""
        shown = () if self.is_sensitive(run) else messages
        masker = self._masker(run)
        self._latest_steps(run)  # A message may quote a secret from a step's result.
        for message in shown:
            masker.learn("", message.data)
        return [
            own_fields(m, "id", "at", "kind", "level")
            | {"attempt": m.attempt, "step": m.step and masker(m.step)}
            | {"text": masker(m.text), "data": plain(m.data, masker)}
            for m in shown
        ]

    def schedule(self, schedule: Schedule) -> dict[str, Any]:
        rule, masker, hides = schedule.record.rule(), Masker(), self._hides(schedule)
        masker.learn("", rule.meta)
        fields = {
            **own_fields(schedule, *_NEVER_MASKED),
            **self._call(schedule.job, rule.args, rule.kwargs, masker, hides),
            "key": rule.key and masker(rule.key),
            "meta": HIDDEN if hides and rule.meta else plain(rule.meta, masker),
        }
        return {
            **own_fields(schedule, "name", "last_slot", "declared", "retired"),
            **fields,
            "version": digest(fields | {"enabled": None}),
            "when": schedule.describe(),
            "edited": sorted(schedule.edited),
            "job_is_gone": (is_gone := self.is_gone(schedule.job)),
            "next_at": None if is_gone else own(schedule.next_at),
        }

    def upcoming(self, schedule: Schedule, count: int = 5) -> list[str]:
        return [] if self.is_gone(schedule.job) else own(schedule.upcoming(count))

    def is_gone(self, job: str) -> bool:
        """Whether neither this app nor a live worker has it."""
        return job not in self._client.catalog.jobs and job not in self._jobs_at_work()

    def is_sensitive(self, run: Run) -> bool:
        return masks.is_sensitive(run.record, self._client.catalog.jobs.get(run.record.job))

    def _hides(self, schedule: Schedule) -> bool:
        job = self._job(schedule.job)
        # A forgotten job may have been sensitive.
        return job is None or bool(job.options.sensitive or schedule.record.rule().sensitive)

    def _call(
        self,
        job: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        masker: Masker,
        is_sensitive: bool,
    ) -> dict[str, Any]:
        if is_sensitive:
            return {"args": HIDDEN if args else [], "kwargs": HIDDEN if kwargs else {}}
        named = masks.named(self._job(job), args)
        for name, value in [*named, *kwargs.items()]:
            masker.learn(name, value)
        shown = [plain(value, masker, name) for name, value in named]
        return {"args": shown, "kwargs": plain(kwargs, masker)}

    def _label(self, run: Run, text: str | None) -> str | None:
        return text and self._masker(run)(text)

    def _masker(self, run: Run) -> Masker:
        if run.id not in self._maskers:
            self._maskers[run.id] = masks.masker_of(run.record, self._job(run.record.job))
        return self._maskers[run.id]

    def _counts(self, gather: StepRecord) -> dict[str, Any]:
        endings = self._client.database.read(steps.endings, gather)
        return {"total": gather.children} | endings._asdict()

    def _latest_steps(self, run: Run) -> list[Step]:
        if run.id not in self._steps:
            self._steps[run.id] = self._learn_from(run, run.steps(STEPS_SHOWN))
        return self._steps[run.id]

    def _learn_from(self, run: Run, found: list[Step]) -> list[Step]:
        """The run's masker learns their secrets, which may be in its errors and messages too."""
        for step in found:
            if step.record.result != steps.NOT_LOADED:
                masks.learn(self._masker(run), step.name, step.record.result)
        return found

    def _job(self, name: str) -> JobInfo | None:
        return self._client.catalog.jobs.get(name) or self._known_jobs().get(name)

    def _step(self, run: Run, step: Step) -> dict[str, Any]:
        record, result = step.record, None
        if record.result == steps.NOT_LOADED:
            result = _LONG
        elif step.kind != Kind.GATHER:
            result = step.result
        return own_fields(step, "number", "kind", "state", "started_at", "finished_at", "until") | {
            "name": self._masker(run)(step.name),
            "seconds": record.finished_at and record.finished_at - record.started_at,
            "result": self._unless_sensitive(run, result, step.name),
            "error": self._unless_sensitive(run, step.error),
            "traceback": self._unless_sensitive(run, step.traceback),
            "failed_tries": record.tries,
            "children": self._counts(record) if step.kind == Kind.GATHER else None,
        }

    def _notifications(self, run: Run) -> list[dict[str, Any]]:
        """The notifications that the run has not read yet."""
        return [
            {
                "topic": self._label(run, unread.topic),
                "at": iso(unread.at),
                "value": self._unless_sensitive(run, codec.decode(unread.value), unread.topic),
            }
            for unread in self._client.database.read(steps.unread, run.id, _UNREAD_SHOWN)
        ]

    def _attempt(self, run: Run, attempt: Attempt) -> dict[str, Any]:
        fields = ("number", "worker", "started_at", "finished_at", "ending")
        return own_fields(attempt, *fields) | {
            "seconds": None if attempt.duration is None else attempt.duration.total_seconds(),
            "error": self._unless_sensitive(run, attempt.error),
            "traceback": self._unless_sensitive(run, attempt.traceback),
        }

    def _unless_sensitive(self, run: Run, value: Any, name: str = "") -> Any:
        if value is None:
            return None
        return HIDDEN if self.is_sensitive(run) else plain(value, self._masker(run), name)


def _runs_in(run: Run, latest: list[Step]) -> list[str]:
    """The ids of the runs that are values in its arguments or its results."""
    stored = [run.record.arguments, run.record.result, *(step.record.result for step in latest)]
    return [found for text in filter(None, stored) for found in _RUN.findall(text)][:STEPS_SHOWN]
