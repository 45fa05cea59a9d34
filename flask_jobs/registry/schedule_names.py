"""Gives each declaration of a job the name of the stored schedule that it made before.

A pause, edits and history belong to a name. By position alone, removing one declaration would hand
them to the next. So a declaration is recognised by what it says, and only a new one gets a number.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from flask_jobs.model import codec
from flask_jobs.model.schedules import Fields, ScheduleRecord
from flask_jobs.registry.definition import Definition, numbered

K = TypeVar("K")
_CALL = ("args", "kwargs", "on")


def recognise(
    job: Definition,
    declared: list[Fields],
    stored: list[ScheduleRecord],
    config: Mapping[str, Fields],
) -> list[tuple[str, str | None]]:
    """For each declaration: its name and, if that is a new `schedule_name`, the one that it had."""
    known = _by_present_name(job, stored, config)
    fields = {name: codec.decode(schedule.declared) for name, schedule in known.items()}
    for name in fields:
        fields[name]["job"] = job.name
    active = [name for name in known if not known[name].retired] or list(known)
    found = {n: d.name for n, d in enumerate(job.declarations) if d.name and d.name in known}

    def pair(numbers: Iterable[int], names: Iterable[str]) -> None:
        unnamed = [number for number in numbers if number not in found]
        claimed = set(found.values()) if unnamed else ()
        found.update(zip(unnamed, (n for n in names if n not in claimed), strict=False))

    def match(marks: Callable[[Fields], list[Hashable]], among: list[str], *, alone: bool) -> None:
        """Pair those that share a mark. If `alone`, only where no other has it too."""
        theirs = _by_mark({name: fields[name] for name in among}, marks)
        for mark, numbers in _by_mark(dict(enumerate(declared)), marks).items():
            if not alone or len(numbers) == len(theirs[mark]) == 1:
                pair(numbers, theirs[mark])

    match(_everything, active, alone=False)
    match(_each_argument, active, alone=True)
    match(_each_field, active, alone=True)
    match(_whole_call, active, alone=False)
    match(_everything, list(known), alone=False)
    # What config lays over a declaration hides what the declaration said.
    pair(range(len(declared)), [name for name in active if config.get(name, {}).keys() & _CALL])

    taken = {*known, *(declaration.name for declaration in job.declarations)}
    free = (name for n in itertools.count(1) if (name := numbered(job.name, n)) not in taken)
    return [
        (d.name, found.get(number) if d.name not in known else None)
        if d.name
        else (found.get(number) or next(free), None)
        for number, d in enumerate(job.declarations)
    ]


def _by_present_name(
    job: Definition, stored: list[ScheduleRecord], config: Mapping[str, Fields]
) -> dict[str, ScheduleRecord]:
    """The job's schedules, numbered ones first. Those from before a rename get its new name."""
    by_number, others = {}, {}
    for schedule in sorted(stored, key=lambda schedule: not schedule.retired):
        its_job = codec.decode(schedule.declared)["job"]
        suffix = schedule.name.removeprefix(f"{its_job}-")
        if schedule.name == its_job or (suffix != schedule.name and suffix.isdecimal()):
            by_number[1 if schedule.name == its_job else int(suffix)] = schedule
        elif "job" not in config.get(schedule.name, {}):  # Otherwise config has added it.
            others[schedule.name] = schedule
    return {numbered(job.name, n): by_number[n] for n in sorted(by_number)} | others


def _by_mark(
    owners: Mapping[K, Fields], marks: Callable[[Fields], list[Hashable]]
) -> defaultdict[Hashable, list[K]]:
    found = defaultdict(list)
    for owner, fields in owners.items():
        for mark in marks(fields):
            found[mark].append(owner)
    return found


def _everything(fields: Fields) -> list[Hashable]:
    return [frozenset(_each_field(fields))]


def _each_field(fields: Fields) -> list[Hashable]:
    return [(name, _text(value)) for name, value in fields.items()]


def _each_argument(fields: Fields) -> list[Hashable]:
    arguments = [*enumerate(fields.get("args") or ()), *(fields.get("kwargs") or {}).items()]
    return [(place, _text(value)) for place, value in arguments]


def _whole_call(fields: Fields) -> list[Hashable]:
    return [_text([fields.get(name) or None for name in _CALL])]


def _text(value: object) -> str:
    return codec.canonical(codec.encode(value, "a schedule"))
