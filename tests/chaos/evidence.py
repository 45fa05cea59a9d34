"""All that the checker is given."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.ledger import Ledger

KILLED = "kill -9"
TERMINATED = "SIGTERM"
FROZEN = "frozen past a lease"


class Fault(NamedTuple):
    name: str
    process: str | None
    start: float
    end: float


class Stored(NamedTuple):
    """A run at the end, as the public API describes it."""

    job: str
    state: str
    result: str | None = None
    error: str | None = None
    slot: float | None = None
    missed: int = 0
    parent: str | None = None
    args: tuple = ()


@dataclass
class Evidence:
    ledger: Ledger = field(default_factory=Ledger)
    stored: dict[str, Stored] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    outages: list[tuple[float, float]] = field(default_factory=list)
    exits: dict[str, int] = field(default_factory=dict)
    """The exit code of each process that ended."""
    calm_from: float = 0
    """When the last fault had passed, by the clock that slots go by."""
