"""What a migration is made of."""

from collections.abc import Sequence
from typing import NamedTuple

from flask_jobs.store import key_values
from flask_jobs.store.transaction import Transaction

_BATCH = 2000
_PLACE_KEPT_FOR = 7 * 86400


class Index(NamedTuple):
    """An index on a table that may be large. PostgreSQL builds it without holding up writers."""

    name: str
    on: str
    """Such as `flask_jobs.runs (job, id) WHERE stage = 'failed'`."""

    def statement(self, how: str = "") -> str:
        return f"CREATE INDEX {how} IF NOT EXISTS flask_jobs_{self.name} ON {self.on}"


class Backfill(NamedTuple):
    """A change to the runs that meet a condition, which must be safe to repeat."""

    assignments: str
    condition: str

    def do_batch(self, db: Transaction, key: str) -> bool:
        """True if there may be more. Any process can go on from the id that is kept under `key`."""
        db.lock(key)
        after = key_values.get(db, key) or ""
        batch = "SELECT id FROM flask_jobs.runs WHERE id > :after ORDER BY id LIMIT :limit"
        if not (ids := db.column(batch, after=after, limit=_BATCH)):
            return False
        db.rows(
            f"""UPDATE flask_jobs.runs SET {self.assignments}
            WHERE id > :after AND id <= :last AND ({self.condition})""",
            after=after,
            last=ids[-1],
        )
        key_values.put(db, key, ids[-1], _PLACE_KEPT_FOR)
        return len(ids) == _BATCH


class Migration(NamedTuple):
    statements: Sequence[str]
    """The quick part. None of them may read or rewrite the runs."""
    usable_from: int
    """The oldest format version whose code still works once this has been applied."""
    backfills: Sequence[Backfill] = ()
    indexes: Sequence[Index] = ()
