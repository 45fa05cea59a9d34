"""Which errors count as the same failure.

Every number, id and address in an error is masked, which leaves its pattern. The runs of a job
that share a pattern are then split wherever a masked place has only a few values. So a status
code tells groups apart and an order's number does not, whatever the words around them.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

PATTERN_DIGITS = 16
_VALUE_DIGITS = 6
_ANY_VALUE = "_" * _VALUE_DIGITS
_MOST_PLACES = 16
_FEW = 8

_CLASS = re.compile(r"(?:[\w.]+: )?")
_VALUE = re.compile(
    r"""(?<![\w.+'-]) ([\w.+'-]+ @ [\w-]+ (?:\.[\w-]+)+)  # An e-mail address.
    | (?<![\w-]) (
        (?=[\w-]*\d) [\w-]+ (?: [.,:/+] (?=[\w-]*\d) [\w-]+ )*  # A number, a time or an id.
        | (?=[\w-]*[a-z][A-Z]) [\w-]{12,}  # A random id may happen to have no digit.
    )""",
    re.VERBOSE,
)


def pattern_of(error: str) -> str:
    return _parts(error)[0]


def digests(salt: str, job: str, error: str) -> tuple[str, str]:
    """What a failed run stores: a digest of its job and pattern, and one of each masked value."""
    pattern, values = _parts(error)
    if rest := values[_MOST_PLACES - 1 :]:
        values[_MOST_PLACES - 1 :] = [" ".join(rest)]
    of_values = "".join(_digest(salt, value)[:_VALUE_DIGITS] for value in values)
    return _digest(salt, job, pattern)[:PATTERN_DIGITS], of_values


class ErrorCount(NamedTuple):
    """The failed runs that have the same `digests`, and so the same job and error."""

    pattern: str
    values: str
    runs: int
    latest: str


class FailureCount(NamedTuple):
    """A group of failed runs."""

    failure: str
    """The digest of their pattern, and then one for `LIKE` that their values match."""
    runs: int
    latest: str
    """The id of the newest run."""
    has_several_texts: bool


def groups(errors: Sequence[ErrorCount], *, by_text: bool = False) -> list[FailureCount]:
    """Largest first."""
    by_pattern = defaultdict(list)
    for error in errors:
        by_pattern[error.pattern].append(error)
    found = [group for alike in by_pattern.values() for group in _split(alike, by_text)]
    return sorted(found, key=lambda group: (group.runs, group.latest), reverse=True)


def _split(alike: list[ErrorCount], by_text: bool) -> Iterator[FailureCount]:
    # Among three runs, three values are not few: each may be that of another order.
    few = min(_FEW, (sum(error.runs for error in alike) + 1) // 2)
    places = [slice(n, n + _VALUE_DIGITS) for n in range(0, len(alike[0].values), _VALUE_DIGITS)]
    # That includes a place with one value, so that a link to the group never covers a new one.
    telling = [p for p in places if by_text or len({e.values[p] for e in alike}) <= few]
    parts = defaultdict(list)
    for error in alike:
        parts["".join([error.values[place] for place in telling])].append(error)
    for part in parts.values():
        values = "".join(part[0].values[p] if p in telling else _ANY_VALUE for p in places)
        runs, latest = sum(error.runs for error in part), max(error.latest for error in part)
        differ = any(error.values != part[0].values for error in part)
        yield FailureCount(part[0].pattern + values.rstrip("_"), runs, latest, differ)


def _parts(error: str) -> tuple[str, list[str]]:
    """The pattern and the masked values. The exception's class is never masked."""
    text = _CLASS.sub("", error, count=1)
    values = [found[0] for found in _VALUE.finditer(text)]
    return error.removesuffix(text) + _VALUE.sub("#", text), values


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()
