"""Limits on how many runs execute at once, and on how many start in a period."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.values import validators
from flask_jobs.timing import Rate, parse_rate

_PARSERS: dict[str, validators.Parser] = {
    "concurrency": validators.whole_number(1),
    "rate": parse_rate,
    "per_key": validators.flag,
}


@dataclass(frozen=True, slots=True)
class Limit:
    """What `jobs.limit` returns. A job's own `concurrency` and `rate` make one with no name."""

    name: str
    concurrency: int | None = None
    rate: Rate | None = None
    per_key: bool = False
    counters: tuple[str, ...] = field(default=(), repr=False)
    """The names under which its runs are counted. New runs go under the first."""

    @classmethod
    def shared(cls, name: str, **given: Any) -> Self:
        name = validators.parse_value("name", name, validators.name)
        fields = validators.without_none(validators.parse_fields(given, _PARSERS))
        if not fields.keys() & {"concurrency", "rate"}:
            raise InvalidValue("concurrency", f"give the limit {name!r} a concurrency or a rate.")
        return cls(name, **fields, counters=(f"#{name}",))  # No job's name begins with #.

    def outline(self) -> dict[str, Any]:
        """The keywords from which `shared` makes it again."""
        numbers = {"concurrency": self.concurrency, "rate": self.rate and str(self.rate)}
        return {"name": self.name, **numbers, "per_key": self.per_key}

    def key_for(self, key: str | None) -> str:
        """What it counts a run with this key by."""
        return (self.per_key and key) or ""


def parse_limits(value: Any) -> tuple[Limit, ...]:
    found = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(limit, Limit) for limit in found):
        raise ValueError("give what jobs.limit has returned, as in limits=[provider].")
    return tuple(dict.fromkeys(found))
