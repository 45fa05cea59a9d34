"""Whether a run's arguments and `meta` match a filter, which SQL alone cannot tell.

The app's code asks for values, and finds them in any run. An operator types text, and finds only
what the run's page shows. Otherwise a search would confirm a guess at a secret.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from flask_jobs.masking import is_secret, places
from flask_jobs.model import masks
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values import codec

SHORTEST_ID = 8
"""A shorter search is not taken for the start of an id, which the runs of a whole day may share."""

_Named = list[tuple[str, Any]]


@dataclass(frozen=True, slots=True)
class Match:
    """What is asked of a run's data. A field that is left out matches all."""

    argument: Any = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    is_typed: bool = False
    """Whether `argument` and `meta` are an operator's text. The fields below always are."""
    search: str | None = None
    error: str | None = None
    labels: Sequence[str] = ()
    """Such as its name. SQL has compared them, and they must not be masked."""

    def __bool__(self) -> bool:
        return self.argument is not None or any((self.meta, self.search, self.error, self.labels))

    def fragments(self) -> dict[str, list[str]]:
        """By column, texts that a matching run has there. They let SQL pass over most others."""
        wanted = {"arguments": [self.argument], "meta": [*self.meta, *self.meta.values()]}
        return {
            column: [as_stored(str(v)) for v in values if type(v) in (str, int, UUID)]
            for column, values in wanted.items()
        }

    def accepts(self, run: RunRecord, job: JobInfo | None) -> bool:
        data = _Data(run, job)
        same = data.shows if self.is_typed else lambda name, value, wanted: _equal(value, wanted)
        meta = dict(data.meta()) if self.meta else {}
        return (
            all(key in meta and same(key, meta[key], self.meta[key]) for key in self.meta)
            and (self.argument is None or any(same(*a, self.argument) for a in data.arguments()))
            and all(data.masked(label) == label for label in self.labels)
            and (not self.error or data.has_in_error(self.error))
            and (not self.search or data.has(self.search))
        )


class _Data:
    """That of one run."""

    def __init__(self, run: RunRecord, job: JobInfo | None) -> None:
        self._run, self._job = run, job
        self.masked = masks.masker_of(run, job)
        self._is_sensitive = masks.is_sensitive(run, job)

    def arguments(self) -> _Named:
        args, kwargs = codec.decode(self._run.arguments)
        return [*masks.named(self._job, args), *kwargs.items()]

    def meta(self) -> _Named:
        return list((codec.decode(self._run.meta) or {}).items())

    def shows(self, name: str, value: Any, text: str) -> bool:
        """Whether an operator sees this value, and as this text."""
        is_shown = not (self._is_sensitive or is_secret(name, value))
        return is_shown and as_text(value) == text and self.masked(text) == text

    def has_in_error(self, text: str) -> bool:
        shown = "" if self._is_sensitive else self.masked(self._run.error or "")
        return text.casefold() in shown.casefold()

    def has(self, search: str) -> bool:
        """Whether it is the start of the id, part of a label, or a whole value at any depth."""
        run, wanted = self._run, search.casefold()
        if len(wanted) >= SHORTEST_ID and run.id.startswith(wanted):
            return True
        masked = map(self.masked, filter(None, (run.name, run.category, run.key)))
        labels = [run.job, run.queue, run.schedule or "", *masked]
        if any(wanted in label.casefold() for label in labels):
            return True
        values = () if self._is_sensitive else _inside([*self.arguments(), *self.meta()])
        texts = filter(None, map(as_text, values))
        return any(text.casefold() == wanted and self.masked(text) == text for text in texts)


def as_text(value: Any) -> str | None:
    """A single value as an operator would type it. None for a container."""
    if isinstance(value, bool | float):
        return json.dumps(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | int | UUID | Decimal | Path):
        return str(value)
    return getattr(value, "id", None)  # That of a `Run`.


def as_stored(text: str) -> str:
    """Text as it stands in an encoded value."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _equal(value: Any, wanted: Any) -> bool:
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _inside(named: Iterable[tuple[str, Any]]) -> Iterator[Any]:
    """The single values in these, but for those under a secret's name."""
    for name, value in named:
        if is_secret(name, value):
            continue
        if isinstance(value, Mapping):
            yield from _inside((str(key), item) for key, item in value.items())
        elif isinstance(value, list | tuple | set | frozenset):
            items = list(value)
            yield from _inside(zip(places.names_in(items), items, strict=True))
        else:
            yield value
