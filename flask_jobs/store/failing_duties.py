"""The duties that workers cannot do, such as pruning, for the health check."""

from collections.abc import Mapping
from typing import NamedTuple

from flask_jobs.model import codec
from flask_jobs.store import key_values
from flask_jobs.store.transaction import Transaction

_KEY = "failing duties"
_REMEMBERED = 150
"""Seconds after its last failure. A tick tries only once a minute."""


class Failing(NamedTuple):
    duty: str
    release: str
    """Another app that shares the database has other outboxes, so its success says nothing."""
    error: str
    since: float
    last_at: float


def current(db: Transaction) -> list[Failing]:
    stored = map(Failing._make, codec.decode(key_values.get(db, _KEY)) or ())
    return [failing for failing in stored if abs(db.now - failing.last_at) < _REMEMBERED]


def note(db: Transaction, release: str, errors: Mapping[str, str | None]) -> None:
    """`errors` has the duties that a worker has just tried, with None for a success."""
    db.lock(_KEY)
    known = {(failing.duty, failing.release): failing for failing in current(db)}
    for duty, error in errors.items():
        before = known.pop((duty, release), None)
        if error:
            since = before.since if before else db.now
            known[duty, release] = Failing(duty, release, error, since, db.now)
    key_values.put(db, _KEY, codec.encode(list(map(list, known.values())), "the failing duties"))
