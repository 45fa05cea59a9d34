"""What the store's functions may ask of a database."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

Row = tuple[Any, ...]


def expand_unindexed(statement: str) -> str:
    """`unindexed(stage)` is that text column, in a form for which no planner uses its index.

    It is for where another index is far better, whatever the database's statistics say.
    """
    return re.sub(r"unindexed\(([\w.]+)\)", r"(\1 || '')", statement)


def text_pattern(text: str) -> str:
    """For `column ~ :pattern`, which then finds the text in any letter case.

    Neither database can be relied on to know the cases of letters beyond ASCII. Sets such as
    `[üÜ]` mean the same in PostgreSQL's regular expressions and in SQLite's GLOB.
    """
    special = {"^": "[\x01^]", "\\": "[\\\\]"}
    return "".join(special.get(character) or _in_any_case(character) for character in text)


def _in_any_case(character: str) -> str:
    forms = {character, character.lower(), character.upper(), character.upper().lower()}
    letters = sorted(form for form in forms if len(form) == 1)  # The capital of ß is SS.
    return f"[{''.join(letters)}]"


def on_conflict(columns: tuple[str, ...], or_ignore: bool, or_add: tuple[str, ...]) -> str:
    """The end of the statement for `Transaction.insert`, which calls its table `stored`."""
    if not or_add:
        return "ON CONFLICT DO NOTHING" if or_ignore else ""
    key = ", ".join(column for column in columns if column not in or_add)
    sums = ", ".join(f"{column} = stored.{column} + excluded.{column}" for column in or_add)
    return f"ON CONFLICT ({key}) DO UPDATE SET {sums}"


class Transaction(ABC):
    """One open transaction."""

    __slots__ = ("_cursor", "_schema", "now", "wakes_workers")

    def __init__(self, cursor: Any, schema: str, now: float) -> None:
        self._cursor = cursor
        self._schema = schema
        """What `flask_jobs` in a statement stands for, which `JOBS_NAMESPACE` changes."""
        self.wakes_workers = False
        self.now = now
        """The database's time when the transaction began."""

    @abstractmethod
    def rows(self, statement: str, /, **parameters: Any) -> list[Row]:
        """Run a statement. Write `= ANY(:ids)` to match a list, and see the functions above."""

    @abstractmethod
    def change(self, statement: str, /, **parameters: Any) -> int:
        """Run an INSERT, UPDATE or DELETE, and count the rows that it changes."""

    def value(self, statement: str, /, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None

    def column(self, statement: str, /, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **parameters)]

    @abstractmethod
    def insert(
        self,
        table: str,
        columns: tuple[str, ...],
        rows: Sequence[Row],
        *,
        or_ignore: bool = False,
        or_add: tuple[str, ...] = (),
    ) -> int:
        """Insert rows and count them. `or_ignore` leaves out those that a unique index refuses.

        The columns of `or_add` are added to those of a row that is the same in all the others.
        """

    @abstractmethod
    def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        """Set the other columns of the rows whose first column matches."""

    @abstractmethod
    def delete(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        """Delete the rows that have these values."""

    def upsert(self, table: str, columns: tuple[str, ...], row: Row) -> None:
        """Insert a row, or overwrite the one whose first column matches."""
        self.rows(
            f"""INSERT INTO flask_jobs.{table} ({", ".join(columns)})
            VALUES ({", ".join(f":{column}" for column in columns)})
            ON CONFLICT ({columns[0]}) DO UPDATE
            SET {", ".join(f"{column} = excluded.{column}" for column in columns[1:])}""",
            **dict(zip(columns, row, strict=True)),
        )

    @abstractmethod
    def lock(self, name: str, *, wait: bool = True) -> bool:
        """Hold a named lock until this transaction ends. False if it is taken and not `wait`."""

    def wake_workers(self) -> None:
        """After the commit, wake other processes' workers. They would also find out by polling."""
        self.wakes_workers = True

    @abstractmethod
    def take_tables_for_migration(self) -> None:
        """Keep everyone else from the tables, and let statements take as long as they need."""

    @abstractmethod
    def rename_table(self, table: str, name: str) -> None:
        """Make way for a new table of the same name."""

    @abstractmethod
    def copy_grants(self, source: str, table: str) -> None:
        """Let whoever may use the table `source` use this one in the same ways."""

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def create_schema(self) -> None:
        """Make the place where the tables go."""


# The list of tables, for work on all of them.

TABLES = (
    *("runs", "attempts", "messages", "holds", "rate_uses", "stale_markers", "pauses"),
    *("schedules", "workers", "releases", "marks", "steps", "notifications", "fan_outs", "stats"),
    *("receipts", "subjects"),
)


def empty_tables(db: Transaction) -> None:
    for table in TABLES:
        db.rows(f"DELETE FROM flask_jobs.{table}")
