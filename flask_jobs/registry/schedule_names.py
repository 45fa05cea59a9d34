"""Gives each declaration of a job the name of the stored schedule that it made before.

A pause, edits and history belong to a name. By position alone, removing one declaration would hand
them to the next. So a declaration is recognised by what it says, and only a new one gets a number.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from flask_jobs.model import codec
from flask_jobs.model.schedules import Fields, ScheduleRecord
from flask_jobs.registry.definition import Definition, numbered

K = TypeVar("K")
_Marks = Callable[[Fields], list[Hashable]]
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
        left = [number for number in numbers if number not in found]
        claimed = set(found.values()) if left else ()
        found.update(zip(left, (n for n in names if n not in claimed), strict=False))

    def match(marks: _Marks, ours: Iterable[int], among: list[str], *, alone: bool) -> None:
        """Pair those that share a mark. If `alone`, only where no other has it too."""
        theirs = _by_mark({name: fields[name] for name in among}, marks)
        for mark, numbers in _by_mark({n: declared[n] for n in ours}, marks).items():
            if not alone or len(numbers) == len(theirs[mark]) == 1:
                pair(numbers, theirs[mark])

    # A name that somebody chose passes only to the very same call, as does a new `schedule_name`.
    numbered_ones = [name for name in active if number_in(name, job.name)]
    unnamed = [number for number, d in enumerate(job.declarations) if not d.name]
    everyone = range(len(declared))
    match(_everything, everyone, active, alone=False)
    match(_each_argument, unnamed, numbered_ones, alone=True)
    match(_each_field, unnamed, numbered_ones, alone=True)
    match(_whole_call, everyone, active, alone=False)
    if len(declared) == len(active) == 1:
        pair(unnamed, numbered_ones)
    match(_everything, everyone, list(known), alone=False)
    # What config lays over a declaration hides what the declaration said.
    pair(unnamed, [name for name in numbered_ones if config.get(name, {}).keys() & _CALL])

    taken = {*known, *(declaration.name for declaration in job.declarations)}
    free = (name for n in itertools.count(1) if (name := numbered(job.name, n)) not in taken)
    names: list[tuple[str, str | None]] = []
    for number, declaration in enumerate(job.declarations):
        if chosen := declaration.name:
            names.append((chosen, None if chosen in known else found.get(number)))
        else:
            names.append((found.get(number) or next(free), None))
    return names


def _by_present_name(
    job: Definition, stored: list[ScheduleRecord], config: Mapping[str, Fields]
) -> dict[str, ScheduleRecord]:
    """The job's schedules, numbered ones first. Those from before a rename get its new name."""
    by_number, others = {}, {}
    for schedule in sorted(stored, key=lambda schedule: not schedule.retired):
        if number := number_in(schedule.name, codec.decode(schedule.declared)["job"]):
            by_number[number] = schedule
        elif "job" not in config.get(schedule.name, {}):  # Otherwise config has added it.
            others[schedule.name] = schedule
    return {numbered(job.name, n): by_number[n] for n in sorted(by_number)} | others


def number_in(name: str, job: str) -> int | None:
    found = re.fullmatch(rf"{re.escape(job)}(?:-([1-9][0-9]*))?", name)
    return int(found[1] or 1) if found else None


def _by_mark(owners: Mapping[K, Fields], marks: _Marks) -> defaultdict[Hashable, list[K]]:
    found = defaultdict(list)
    for owner, fields in owners.items():
        for mark in marks(fields):
            found[mark].append(owner)
    return found


def _everything(fields: Fields) -> list[Hashable]:
    return [frozenset(_each_field(fields))]


def _each_field(fields: Fields) -> list[Hashable]:
    """With other positional arguments it is another schedule, although at the same time."""
    args = _text(fields.get("args") or [])
    return [(args, name, _text(value)) for name, value in fields.items()]


def _each_argument(fields: Fields) -> list[Hashable]:
    arguments = [*enumerate(fields.get("args") or ()), *(fields.get("kwargs") or {}).items()]
    return [(place, _text(value)) for place, value in arguments]


def _whole_call(fields: Fields) -> list[Hashable]:
    return [_text([fields.get(name) or None for name in _CALL])]


def _text(value: object) -> str:
    return codec.canonical(codec.encode(value, "a schedule"))
