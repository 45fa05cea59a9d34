"""All that the checker is given."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.ledger import Ledger

KILLED = "kill -9"
TERMINATED = "SIGTERM"
FROZEN = "frozen past a lease"
UPGRADED = "upgraded"
RELOADED = "reloaded"
STOPS = (TERMINATED, UPGRADED, RELOADED)
"""Each lets running jobs go on for the shutdown timeout."""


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
    """Its positional arguments, and then the values of its keywords. A run is its id."""


@dataclass
class Evidence:
    ledger: Ledger = field(default_factory=Ledger)
    stored: dict[str, Stored] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    outages: list[tuple[float, float]] = field(default_factory=list)
    exits: dict[str, int] = field(default_factory=dict)
    """The exit code of each process that ended."""
    operations: list[Fault] = field(default_factory=list)
    orders: set[str] = field(default_factory=set)
    """Those that the shop's own database has in the end."""
    payments: list[str] = field(default_factory=list)
    """The run of each row that an exactly-once step has left in the shop's database."""
    backed_up: set[str] = field(default_factory=set)
    """The runs of each backup that was restored."""
    rolled_back: dict[str, Stored] = field(default_factory=dict)
    """The runs of each file that a restore replaced, if the backup lacks them or their end."""
    pauses: list[tuple[float, float]] = field(default_factory=list)
    """From when the queue of `receipt` had been paused, until it was about to be resumed."""
    health: list[tuple[float, float, bool]] = field(default_factory=list)
    """When it was asked, when it answered, and whether it was green."""
    damage: list[str] = field(default_factory=list)
    """What was wrong with the database or a backup of it."""
    crashes: list[str] = field(default_factory=list)
    """The output of commands that ended with a traceback."""
    gave_up: str = ""
    """What the trial waited for in vain, if it had to end early."""
    calm_from: float = 0
    """When the last fault had passed, by the clock that slots go by."""
