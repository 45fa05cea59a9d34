"""The stored pauses of queues and jobs."""

from collections.abc import Callable

from flask_jobs.model import codec
from flask_jobs.model.pauses import Pauses
from flask_jobs.store import key_values
from flask_jobs.store.transaction import Transaction

_KEY = "pauses"
_NONE = Pauses()


def get(db: Transaction) -> Pauses:
    stored = codec.decode(key_values.get(db, _KEY))
    return Pauses(**{k: v for k, v in stored.items() if k in Pauses._fields}) if stored else _NONE


def change(db: Transaction, changed: Callable[[Pauses], Pauses]) -> Pauses:
    """Returns them as they were before."""
    db.lock(_KEY)
    after = changed(before := get(db))
    after = after.with_resumed(before.scopes() - after.scopes(), db.now)
    key_values.put(db, _KEY, codec.encode(after._asdict(), "the pauses"))
    db.wake_workers()
    return before


def note_resumed(db: Transaction, job: str) -> None:
    """For a pause that is stored elsewhere, as a listener's is."""
    change(db, lambda paused: paused.with_resumed([("job", job)], db.now))
