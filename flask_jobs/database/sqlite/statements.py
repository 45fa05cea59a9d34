"""Runs the store's statements, which are written for PostgreSQL, on SQLite."""

import json
import re
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from flask_jobs.database.transaction import Row, Transaction, expand_unindexed, on_conflict

_ROWS_AT_A_TIME = 50  # Each statement opens every index of its table anew.
_LIST = re.compile(r"= ANY\(:(\w+)\)")
_TABLE_OF_LIST = re.compile(r"unnest\(CAST\(:(\w+) AS text\[\]\)\) AS (\w+) \(value\)")
_PATTERN = re.compile(r" ~ (:\w+)")
_ONLY_FOR_POSTGRESQL = re.compile(
    r'FOR ((KEY )?SHARE|(NO KEY )?UPDATE)( SKIP LOCKED)?| COLLATE "C"'
)


@lru_cache(maxsize=512)
def _translate(statement: str, schema: str) -> tuple[str, tuple[str, ...]]:
    """The statement in SQLite's dialect, and which of its parameters are lists."""
    lists = tuple({*_LIST.findall(statement), *dict(_TABLE_OF_LIST.findall(statement))})
    statement = _LIST.sub(r"IN (SELECT value FROM json_each(:\1))", expand_unindexed(statement))
    statement = _TABLE_OF_LIST.sub(r"json_each(:\1) AS \2", statement)
    statement = _PATTERN.sub(r" GLOB '*' || \1 || '*'", statement)
    statement = _ONLY_FOR_POSTGRESQL.sub("", statement).replace("strpos(", "instr(")
    return re.sub(r"\bflask_jobs[._]", f"{schema}_", statement), lists


@lru_cache(maxsize=512)
def _insertion(
    table: str, columns: tuple[str, ...], count: int, or_ignore: bool, or_add: tuple[str, ...]
) -> str:
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    return (
        f"INSERT INTO {table} AS stored ({', '.join(columns)}) "
        f"VALUES {values} {on_conflict(columns, or_ignore, or_add)}"
    )


@lru_cache(maxsize=64)
def _update(table: str, columns: tuple[str, ...]) -> str:
    changes = ", ".join(f"{column} = ?{n}" for n, column in enumerate(columns[1:], start=2))
    return f"UPDATE {table} SET {changes} WHERE {columns[0]} = ?1"


class SQLiteTransaction(Transaction):
    __slots__ = ()
    _cursor: sqlite3.Connection

    def rows(self, statement: str, /, **parameters: Any) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def change(self, statement: str, /, **parameters: Any) -> int:
        return self._execute(statement, parameters).rowcount

    def insert(
        self,
        table: str,
        columns: tuple[str, ...],
        rows: Sequence[Row],
        *,
        or_ignore: bool = False,
        or_add: tuple[str, ...] = (),
    ) -> int:
        inserted = start = 0
        while left := len(rows) - start:
            count = _ROWS_AT_A_TIME if left >= _ROWS_AT_A_TIME else 1
            values = [*chain(*rows[start : start + count])]
            statement = _insertion(f"{self._schema}_{table}", columns, count, or_ignore, or_add)
            inserted += self._cursor.execute(statement, values).rowcount
            start += count
        return inserted

    def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        self._cursor.executemany(_update(f"{self._schema}_{table}", columns), rows)

    def delete(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        condition = " AND ".join(f"{column} = ?" for column in columns)
        self._cursor.executemany(f"DELETE FROM {self._schema}_{table} WHERE {condition}", rows)

    def lock(self, name: str, *, wait: bool = True) -> bool:
        return True

    def take_tables_for_migration(self) -> None:
        """A transaction that writes already has them all."""

    def rename_table(self, table: str, name: str) -> None:
        was_legacy = self.value("PRAGMA legacy_alter_table")
        self.rows("PRAGMA legacy_alter_table = ON")  # Or the app's views would follow the table.
        self.rows(f"ALTER TABLE flask_jobs.{table} RENAME TO flask_jobs.{name}")
        self.rows(f"PRAGMA legacy_alter_table = {was_legacy}")

    def copy_grants(self, source: str, table: str) -> None:
        """There are none here."""

    def has_table(self, table: str) -> bool:
        statement = "SELECT 1 FROM sqlite_master WHERE name = :name"
        return bool(self.rows(statement, name=f"{self._schema}_{table}"))

    def create_schema(self) -> None:
        """There are no schemas here: the tables' names have a prefix instead."""

    def _execute(self, statement: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        statement, lists = _translate(statement, self._schema)
        for name in lists:
            parameters[name] = json.dumps(parameters[name])
        return self._cursor.execute(statement, parameters)
