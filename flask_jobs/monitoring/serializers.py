"""Runs and schedules as JSON values that are safe to show to an operator.

The admin pages, their JSON twin and the command line all show only what these return.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.details import Attempt, Message
from flask_jobs.client.run import Run
from flask_jobs.model import codec
from flask_jobs.model.runs import to_datetime
from flask_jobs.model.schedules import SCHEDULE_FIELDS
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.secrets import MASK, mask
from flask_jobs.store import workers
from flask_jobs.timing import format_duration

HIDDEN = "(hidden: this job is sensitive)"

_SECRET_NAME = re.compile(
    r"passw|passphrase|pwd|secret|token|credential|authori[sz]ation|cookie"
    r"|(api|private|access|signing|encryption)[\W_]?key",
    re.IGNORECASE,
)
# A password may hold an unquoted "@" or "/", but a port with a path after it is no password.
_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:\[]*):(?:[^/\s]+|(?!\d+\b|/)[^\s@]{1,200})@")
_NAMED_PASSWORD = re.compile(r"([?&;](?:password|passwd|pwd)=)[^\s&;'\"]+", re.IGNORECASE)
_SCHEDULE_FIELDS = (
    *(name for name in SCHEDULE_FIELDS if name not in ("args", "kwargs")),
    *("next_at", "last_slot", "declared", "retired"),
)


def iso(seconds: float | None) -> str | None:
    """A stored time as it is shown."""
    return None if seconds is None else to_datetime(seconds).isoformat()


def plain(value: Any, *, is_own: bool = False) -> Any:
    """`value` as JSON values, with whatever looks like a secret masked.

    In what Flask-Jobs itself has put together, numbers and keys need no mask, and code reads them.
    """
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _masked(str(value))
    if isinstance(value, int | float):
        return masked if not is_own and (masked := mask(str(value))) != str(value) else value
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, is_own=is_own) for item in in_order(value)]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        if is_own:
            return {str(k): plain(item, is_own=True) for k, item in value.items()}
        return {str(plain(k)): _under(str(k), item) for k, item in value.items()}
    if isinstance(value, timedelta) and timedelta() <= value < timedelta(days=36_500):
        return format_duration(value)
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return _masked(str(value))


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set's own order differs from one process to the next."""
    return sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)


def _masked(text: str) -> str:
    text = mask(text)
    text = _URL_PASSWORD.sub(rf"\1:{MASK}@", text) if "://" in text else text
    return _NAMED_PASSWORD.sub(rf"\1{MASK}", text) if "=" in text else text


def _under(name: str, value: Any) -> Any:
    return MASK if _SECRET_NAME.search(name) else plain(value)


def _own(source: object, *fields: str) -> dict[str, Any]:
    """Fields that hold no data of a job's."""
    return {name: plain(getattr(source, name), is_own=True) for name in fields}


class Presenter:
    """Make one for each page or command: it remembers what it looks up."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._published: dict[str, Any] | None = None

    def run(self, run: Run) -> dict[str, Any]:
        """What a list shows of a run."""
        record, progress, duration = run.record, run.progress, run.duration
        return {
            "id": record.id,
            "job": _masked(run.job),
            "state": record.state.value,
            "name": plain(record.name),
            "queue": _masked(record.queue),
            "priority": record.priority,
            "category": plain(record.category),
            "key": plain(record.key),
            "schedule": plain(record.schedule),
            "scheduled_for": iso(record.slot),
            "missed": record.missed,
            "attempts": record.attempt,
            "enqueued_at": iso(record.enqueued_at),
            "run_at": iso(record.run_at),
            "started_at": iso(record.started_at),
            "finished_at": iso(record.finished_at),
            "stage": record.stage,
            "worker": record.worker,
            "seconds": None if duration is None else duration.total_seconds(),
            "progress": progress and progress._asdict() | {"percent": progress.percent},
            "cancel_requested": bool(record.cancel_requested) and not run.finished,
            "sensitive": self.is_sensitive(run),
            "error": self._unless_sensitive(run, run.error),
        }

    def run_in_full(self, run: Run) -> dict[str, Any]:
        return self.run(run) | {
            **self.arguments(run),
            "result": self._unless_sensitive(run, codec.decode(run.record.result)),
            "meta": self._unless_sensitive(run, run.meta or None),
            "message_count": run.record.message_count,
            "history": [self._attempt(run, attempt) for attempt in run.history()],
        }

    def arguments(self, run: Run) -> dict[str, Any]:
        args, kwargs = codec.decode(run.record.arguments)
        return self._call(run.record.job, args, kwargs, self.is_sensitive(run))

    def messages(self, run: Run, messages: Sequence[Message]) -> list[dict[str, Any]]:
        """Nothing, for a sensitive run."""
        fields = ("id", "at", "kind", "text")
        shown = () if self.is_sensitive(run) else messages
        return [_own(m, *fields) | {"level": m.level, "data": plain(m.data)} for m in shown]

    def schedule(self, schedule: Schedule) -> dict[str, Any]:
        return {
            "name": schedule.name,
            **_own(schedule, *_SCHEDULE_FIELDS),
            **self._call(schedule.job, schedule.args, schedule.kwargs, self._hides(schedule)),
            "when": schedule.describe(),
            "edited": sorted(schedule.edited),
        }

    def schedule_in_brief(self, schedule: Schedule) -> dict[str, Any]:
        """What a list shows of a schedule."""
        return {
            "name": schedule.name,
            **_own(schedule, "title", "job", "on", "enabled", "retired", "next_at"),
            "when": schedule.describe(),
            "edited": sorted(schedule.edited),
        }

    def is_sensitive(self, run: Run) -> bool:
        job = self._client.catalog.jobs.get(run.record.job)
        if job and run.record.job.startswith("@"):  # Hidden only for want of knowing its consumer.
            return job.options.sensitive
        return bool(run.record.sensitive or (job and job.options.sensitive))

    def _hides(self, schedule: Schedule) -> bool:
        job = self._job(schedule.job)
        return job is None or bool(job.options.sensitive)  # A forgotten job may have been.

    def _call(
        self, job: str, args: Sequence[Any], kwargs: Mapping[str, Any], is_sensitive: bool
    ) -> dict[str, Any]:
        if is_sensitive:
            return {"args": HIDDEN if args else [], "kwargs": HIDDEN if kwargs else {}}
        # A positional argument is masked by the name of its parameter, just as a keyword is.
        info = self._job(job)
        parameters = info.parameters.signature.parameters.values() if info else ()
        further = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        names = [*(info.parameters.positional if info else ()), *[further] * len(args)]
        return {"args": list(map(_under, names, args)), "kwargs": plain(kwargs)}

    def _job(self, name: str) -> Any:
        if name in (local := self._client.catalog.jobs):
            return local[name]
        if self._published is None:
            releases = self._client.database.read(workers.releases).values()
            self._published = {n: job for r in releases for n, job in r.job_infos().items()}
        return self._published.get(name)

    def _attempt(self, run: Run, attempt: Attempt) -> dict[str, Any]:
        fields = ("number", "worker", "started_at", "finished_at", "ending")
        return _own(attempt, *fields) | {
            "seconds": None if attempt.duration is None else attempt.duration.total_seconds(),
            "error": self._unless_sensitive(run, attempt.error),
            "traceback": self._unless_sensitive(run, attempt.traceback),
        }

    def _unless_sensitive(self, run: Run, value: Any) -> Any:
        return HIDDEN if value is not None and self.is_sensitive(run) else plain(value)
