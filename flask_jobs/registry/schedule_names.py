"""Gives each declaration of a job the name of the stored schedule that it made before.

A pause, edits and history belong to a name. By position alone, removing one declaration would hand
them to the next. So a declaration is recognised by what it says, and only a new one gets a number.
"""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from flask_jobs.model.schedules import Fields, ScheduleRecord
from flask_jobs.model.values import codec, declared
from flask_jobs.registry.definition import Definition, numbered

K = TypeVar("K")
_CALL = ("args", "kwargs", "on")


class Identity(NamedTuple):
    """What is stored to recognise a decorator by."""

    position: int
    call: tuple[str, ...]
    """A checksum of each argument, and of its event."""
    others: tuple[str, ...]
    """Likewise of its other fields."""

    @classmethod
    def of(cls, fields: Fields, position: int = 0) -> "Identity":
        event = [("on", fields["on"])] if "on" in fields else []
        call = [*declared.arguments(fields).items(), *event]
        others = [pair for pair in fields.items() if pair[0] not in ("job", "args", "kwargs", "on")]
        return cls(position, _checksums(call), _checksums(others))


def recognise(
    job: Definition,
    ours: list[Identity],
    secret: Collection[declared.Place],
    stored: list[ScheduleRecord],
    config: Mapping[str, Fields],
) -> list[tuple[str, str | None]]:
    """For each declaration: its name and, if that is a new `schedule_name`, the one that it had.

    Only the arguments in the `secret` places may change without making it another schedule.
    """
    known = _by_present_name(job, stored, config)
    theirs = {name: _identity_of(schedule) for name, schedule in known.items()}
    in_order = sorted(known, key=lambda name: (known[name].retired, theirs[name].position))
    active = [name for name in in_order if not known[name].retired] or in_order
    found = {n: d.name for n, d in enumerate(job.declarations) if d.name and d.name in known}

    def match(
        marks: Callable[[Identity], Iterable[Hashable]],
        numbers: Iterable[int],
        names: list[str],
        *,
        alone: bool = False,
    ) -> None:
        """Of those that are left, pair those that share a mark. If `alone`, no other may."""
        claimed = set(found.values())
        stored_with = _by_mark({name: theirs[name] for name in names if name not in claimed}, marks)
        for mark, left in _by_mark({n: ours[n] for n in numbers if n not in found}, marks).items():
            if not alone or len(left) == len(stored_with[mark]) == 1:
                for number, name in zip(left, stored_with[mark], strict=False):
                    if number not in found and name not in claimed:
                        found[number] = name
                        claimed.add(name)

    secret_names = set(map(str, secret))

    def known_part(its: Identity) -> tuple[str, ...]:
        return tuple(each for each in its.call if each.rpartition("=")[0] not in secret_names)

    def positional(its: Identity) -> tuple[str, ...]:
        """With other positional arguments it is another schedule, although at the same time."""
        return tuple(each for each in known_part(its) if each[0].isdigit())

    # A name that somebody chose passes only to the very same call, as does a new `schedule_name`.
    unnamed = [number for number, d in enumerate(job.declarations) if not d.name]
    numbered_ones = [name for name in active if number_in(name, job.name)]
    match(lambda its: [(its.call, its.others)], range(len(ours)), in_order)
    match(lambda its: its.call, unnamed, numbered_ones, alone=True)
    match(
        lambda its: [(positional(its), f) for f in its.others], unnamed, numbered_ones, alone=True
    )
    match(lambda its: [its.call], range(len(ours)), active)
    match(lambda its: [known_part(its)], unnamed, numbered_ones)
    is_the_only_one = len(ours) == len(active) == 1
    # Before format 3, what config laid over a declaration hid what the declaration said.
    hidden = [n for n in numbered_ones if is_the_only_one or config.get(n, {}).keys() & _CALL]
    match(lambda its: ["any"], unnamed, hidden)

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


def _by_mark(
    owners: Mapping[K, Identity], marks: Callable[[Identity], Iterable[Hashable]]
) -> defaultdict[Hashable, list[K]]:
    found = defaultdict(list)
    for owner, identity in owners.items():
        for mark in marks(identity):
            found[mark].append(owner)
    return found


def _identity_of(schedule: ScheduleRecord) -> Identity:
    """Releases before format 3 stored the arguments themselves."""
    fields = codec.decode(schedule.declared)
    return Identity(*fields["identity"]) if "identity" in fields else Identity.of(fields)


def _checksums(named: Iterable[tuple[declared.Place, object]]) -> tuple[str, ...]:
    """16 bits each: enough to tell a job's schedules apart, and too few to hold a secret."""
    texts = {name: declared.as_text(value).encode() for name, value in named}
    return tuple(sorted(f"{n}={hashlib.sha256(t).hexdigest()[:4]}" for n, t in texts.items()))
