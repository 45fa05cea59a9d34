"""Runs the store's statements on a cursor of psycopg 3 or 2."""

import json
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from flask_jobs.database.transaction import Row, Transaction, expand_unindexed, on_conflict
from flask_jobs.model.errors import SchemaError

_ROWS_AT_A_TIME = 5000  # Encoding them takes memory, and keeps other threads waiting.


@lru_cache(maxsize=512)
def _translate(statement: str, schema: str) -> str:
    statement = expand_unindexed(statement).replace("flask_jobs.", f"{schema}.")
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", statement.replace("%", "%%"))


def _records(columns: tuple[str, ...], rows: Sequence[Row]) -> str:
    return json.dumps([dict(zip(columns, row, strict=True)) for row in rows], ensure_ascii=False)


class PostgresTransaction(Transaction):
    __slots__ = ()

    def rows(self, statement: str, /, **parameters: Any) -> list[Row]:
        self._cursor.execute(_translate(statement, self._schema), parameters)
        try:  # Asking for `description` first would have psycopg 3 build an object for each column.
            return self._cursor.fetchall()  # type: ignore[no-any-return]
        except self._cursor.connection.ProgrammingError:  # The statement returns no rows.
            return []

    def change(self, statement: str, /, **parameters: Any) -> int:
        self._cursor.execute(_translate(statement, self._schema), parameters)
        return int(self._cursor.rowcount)

    def insert(
        self,
        table: str,
        columns: tuple[str, ...],
        rows: Sequence[Row],
        *,
        or_ignore: bool = False,
        or_add: tuple[str, ...] = (),
    ) -> int:
        listed, inserted = ", ".join(columns), 0
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            inserted += self.change(
                f"""INSERT INTO flask_jobs.{table} AS stored ({listed})
                SELECT {listed} FROM json_populate_recordset(NULL::flask_jobs.{table}, :rows)
                {on_conflict(columns, or_ignore, or_add)}""",
                rows=_records(columns, rows[start : start + _ROWS_AT_A_TIME]),
            )
        return inserted

    def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        key, *others = columns
        self.rows(
            f"""UPDATE flask_jobs.{table} AS stored
            SET {", ".join(f"{column} = given.{column}" for column in others)}
            FROM json_populate_recordset(NULL::flask_jobs.{table}, :rows) AS given
            WHERE stored.{key} = given.{key} AND stored.{key} = ANY(:keys)""",
            rows=_records(columns, rows),
            keys=[row[0] for row in rows],
        )

    def delete(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        # Each row is looked up by itself, whatever the planner believes of the table's size.
        condition = " AND ".join(f"{column} = given.{column}" for column in columns)
        self.rows(
            f"""DELETE FROM flask_jobs.{table} WHERE ctid = ANY(ARRAY(
                SELECT (SELECT ctid FROM flask_jobs.{table} WHERE {condition})
                FROM json_populate_recordset(NULL::flask_jobs.{table}, :rows) AS given))""",
            rows=_records(columns, rows),
        )

    def lock(self, name: str, *, wait: bool = True) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        statement = f"SELECT {function}(hashtextextended(:name, 0))"
        return bool(self.value(statement, name=f"{self._schema} {name}")) or wait

    def take_tables_for_migration(self) -> None:
        statement = "SELECT tablename FROM pg_tables WHERE schemaname = :schema ORDER BY 1"
        tables = [f'flask_jobs."{name}"' for name in self.column(statement, schema=self._schema)]
        # Everyone else would wait behind this, so it soon gives up and begins again.
        self.rows("SET LOCAL lock_timeout = '100ms'")
        self.rows(f"LOCK TABLE {', '.join(tables)}")
        for setting in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
            self.rows(f"SET LOCAL {setting} = 0")
        for setting in ("enable_seqscan", "enable_bitmapscan", "enable_sort"):
            self.rows(f"SET LOCAL {setting} = on")
        self._cursor.patience = math.inf

    def rename_table(self, table: str, name: str) -> None:
        if view := self.value(
            f"""SELECT CAST(CAST(ev_class AS regclass) AS text)
            FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
            WHERE refobjid = to_regclass('flask_jobs.{table}')"""
        ):
            raise SchemaError(
                f"The jobs database needs an upgrade, which replaces a table that the view {view} "
                "uses. Drop the view, and make it again afterwards."
            )
        self.rows(f"ALTER TABLE flask_jobs.{table} RENAME TO {name}")

    def copy_grants(self, source: str, table: str) -> None:
        for privileges, role in self.rows(
            f"""SELECT string_agg(privilege_type, ', '),
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE oid = to_regclass('flask_jobs.{source}') GROUP BY grantee"""
        ):
            self._cursor.execute(f"GRANT {privileges} ON {self._schema}.{table} TO {role}")

    def has_table(self, table: str) -> bool:
        statement = "SELECT 1 FROM pg_tables WHERE schemaname = :schema AND tablename = :table"
        return bool(self.rows(statement, schema=self._schema, table=table))

    def create_schema(self) -> None:
        # IF NOT EXISTS would still demand the right to create schemas.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = :name", name=self._schema):
            self.rows(f"CREATE SCHEMA {self._schema}")
