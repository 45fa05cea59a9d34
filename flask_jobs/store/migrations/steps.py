"""What a migration is made of."""

from collections.abc import Sequence
from typing import NamedTuple


class Index(NamedTuple):
    """An index on a table that may be large. PostgreSQL builds it without holding up writers."""

    name: str
    on: str
    """Such as `flask_jobs.runs (job, id) WHERE stage = 'failed'`."""

    def statement(self, how: str = "") -> str:
        return f"CREATE INDEX {how} IF NOT EXISTS flask_jobs_{self.name} ON {self.on}"


class Migration(NamedTuple):
    statements: Sequence[str]
    """The quick part. None of them may read or rewrite the runs."""
    usable_from: int
    """The oldest format version whose code still works once this has been applied."""
    indexes: Sequence[Index] = ()
    """The slow part."""
