"""PostgreSQL, through psycopg 3 or 2. Behind a pooler, nothing outlives a transaction."""

import json
import os
import re
import selectors
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, TypeVar

import sqlalchemy as sa

from flask_jobs.model.errors import DatabaseError, DataRejected, InvalidValue
from flask_jobs.store.database import PATIENCE, Database
from flask_jobs.store.migrations import Index
from flask_jobs.store.transaction import Row, Transaction
from flask_jobs.store.watchdog import NoAnswer, WatchedCursor

T = TypeVar("T")

POOL_SIZE = 4
"""Connections per process, besides the one that listens."""

_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
}
_PLANS_LAST = 3.0
"""Seconds, since a plan that was made for a nearly empty table may read the whole of a full one."""
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"

# A queue's statistics are always out of date, so the planner is held to the indexes that each
# statement was written for. The idle timeout frees the locks of a process that has been frozen.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_NOW},
    set_config('statement_timeout', '{PATIENCE:.0f}s', true),
    set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true),
    set_config('jit', 'off', true)"""


@lru_cache(maxsize=512)
def _translate(statement: str) -> str:
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", statement.replace("%", "%%"))


def _records(columns: tuple[str, ...], rows: Sequence[Row]) -> str:
    return json.dumps([dict(zip(columns, row, strict=True)) for row in rows], ensure_ascii=False)


class _Transaction(Transaction):
    __slots__ = ()

    def rows(self, statement: str, /, **parameters: Any) -> list[Row]:
        self._cursor.execute(_translate(statement), parameters)
        return self._cursor.fetchall() if self._cursor.description else []

    def insert(
        self, table: str, columns: tuple[str, ...], rows: Sequence[Row], *, or_ignore: bool = False
    ) -> int:
        listed = ", ".join(columns)
        self.rows(
            f"""INSERT INTO flask_jobs.{table} ({listed})
            SELECT {listed} FROM json_populate_recordset(NULL::flask_jobs.{table}, :rows)
            {"ON CONFLICT DO NOTHING" * or_ignore}""",
            rows=_records(columns, rows),
        )
        return int(self._cursor.rowcount)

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

    def lock(self, name: str, *, wait: bool = True) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        statement = f"SELECT {function}(hashtextextended(:name, 0))"
        return bool(self.value(statement, name=f"flask_jobs {name}")) or wait

    def wake_workers(self) -> None:
        self.rows("NOTIFY flask_jobs")

    def limit_lock_waits(self) -> None:
        self.rows("SET LOCAL lock_timeout = '100ms'")

    def has_table(self, table: str) -> bool:
        return bool(
            self.rows(
                "SELECT 1 FROM pg_tables WHERE schemaname = 'flask_jobs' AND tablename = :table",
                table=table,
            )
        )

    def create_namespace(self) -> None:
        # IF NOT EXISTS would still demand the right to create schemas.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'flask_jobs'"):
            self.rows("CREATE SCHEMA flask_jobs")


class _StaleConnection(Exception):
    """A pooled connection had died before the transaction began."""


class PostgreSQL(Database):
    kind = "postgresql"

    def __init__(
        self, url: sa.URL, options: Mapping[str, Any] | None = None, *, auto_migrate: bool = True
    ) -> None:
        """`options` are the app's engine options, of which those about connecting apply."""
        super().__init__(auto_migrate=auto_migrate)
        options = options or {}
        self._url = url.set(drivername=f"postgresql+{_choose_driver(url)}")
        self.label = url.set(drivername="postgresql", query={}).render_as_string()
        timeouts = {name: value for name, value in _TIMEOUTS.items() if name not in url.query}
        self._engine = sa.create_engine(
            self._url,
            connect_args=timeouts | {"client_encoding": "utf8"} | options.get("connect_args", {}),
            **{name: options[name] for name in ("creator", "pool_recycle") if name in options},
            isolation_level="AUTOCOMMIT",  # Transactions are begun and ended by statements.
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=PATIENCE,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )
        sa.event.listen(self._engine, "connect", _prepare_unless_pooled)
        self._driver_error = self._engine.dialect.loaded_dbapi.Error
        self.driver_errors = (
            self._driver_error,
            sa.exc.SQLAlchemyError,
            _StaleConnection,
            NoAnswer,
        )
        self._pid = os.getpid()

    def is_at(self, url: sa.URL) -> bool:
        return url.get_driver_name() in ("psycopg", "psycopg2") and _place(url) == _place(self._url)

    def close(self) -> None:
        self._check_location()
        self._engine.dispose()

    def listen(self, wake: Callable[[], None], stop: threading.Event) -> None:
        try:
            with self._own_connection() as connection, selectors.DefaultSelector() as selector:
                if _is_pooled(connection):
                    return  # It would pass our LISTEN on to others.
                connection.cursor().execute("LISTEN flask_jobs")
                selector.register(connection.fileno(), selectors.EVENT_READ)
                self.is_listening = True
                wake()
                while not stop.is_set():
                    if selector.select(timeout=1):
                        _discard_notifications(connection)
                        wake()
        except self.driver_errors as error:
            raise self._explain(error) from error
        finally:
            self.is_listening = False

    def _build_index(self, index: Index) -> bool:
        # A concurrent build cannot be in a transaction, so another connection holds the lock that
        # keeps two processes from building at once.
        try:
            with self._own_connection() as holder, self._own_connection() as builder:
                lock, cursor = holder.cursor(), builder.cursor()
                lock.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                if not _Transaction(lock, 0).lock("index", wait=False):
                    return False
                lock.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                if not _is_pooled(builder):  # A pooler would pass these on to others.
                    cursor.execute("SET statement_timeout = 0; SET lock_timeout = 0")
                name = f"flask_jobs.flask_jobs_{index.name}"
                # The server goes on with a build whose process has gone, and its lock with it.
                going = """SELECT 1 FROM pg_stat_progress_create_index
                    WHERE index_relid = to_regclass(:name)"""
                if _Transaction(cursor, 0).rows(going, name=name):
                    return False
                unusable = "SELECT 1 FROM pg_index WHERE indexrelid = to_regclass(:name)"
                if _Transaction(cursor, 0).rows(f"{unusable} AND NOT indisvalid", name=name):
                    cursor.execute(f"DROP INDEX CONCURRENTLY {name}")  # Its build was cut off.
                cursor.execute(index.statement("CONCURRENTLY"))
        except self.driver_errors as error:
            raise self._explain(error) from error
        return True

    def _own_connection(self) -> "closing[Any]":
        """A connection that does not go back to the pool."""
        pooled = self._engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        return closing(connection)

    def _check_location(self) -> None:
        if self._pid != os.getpid():
            self._engine.dispose(close=False)
            self._pid = os.getpid()

    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        with closing(self._engine.raw_connection()) as connection:
            try:
                cursor = WatchedCursor(connection)
                now = self._begin(cursor, connection.info)
                result = work(self._transaction(cursor, now), *args, **kwargs)
                cursor.execute("COMMIT")
            except NoAnswer:
                connection.invalidate()
                self._engine.dispose()  # Its idle connections went the same way.
                raise
            except BaseException as error:
                self._abort(connection)
                if _sqlstate(error) == "25006":  # Read-only: a new connection may find the primary.
                    connection.invalidate()
                raise
            return result

    def _begin(self, cursor: Any, notes: dict[Any, Any]) -> float:
        try:
            if time.monotonic() > notes.get("replan_at", 0):
                cursor.execute("DISCARD PLANS")
                notes["replan_at"] = time.monotonic() + _PLANS_LAST
            cursor.execute(_BEGIN)
        except self._driver_error as error:
            if notes.get("used"):
                raise _StaleConnection from error
            raise
        notes["used"] = True
        if cursor.description is None:  # psycopg 3 starts at the first statement's result.
            cursor.nextset()
        return float(cursor.fetchone()[0])

    def _abort(self, connection: sa.PoolProxiedConnection) -> None:
        try:
            WatchedCursor(connection).execute("ROLLBACK")
        except (self._driver_error, NoAnswer):
            connection.invalidate()

    def _transaction(self, cursor: Any, now: float) -> Transaction:
        return _Transaction(cursor, self.clock() if self.clock else now)

    def _borrow(self, connection: sa.Connection) -> Transaction:
        self.prepare_once()
        now = connection.exec_driver_sql(_NOW).scalar_one()
        return self._transaction(connection.connection.cursor(), now)

    def _is_conflict(self, error: BaseException) -> bool:
        lost_a_lock = _sqlstate(error) in ("40P01", "55P03")  # A deadlock, or a lock timeout.
        return lost_a_lock or isinstance(error, _StaleConnection)

    def _explain(self, error: BaseException) -> DatabaseError:
        error = getattr(error, "orig", error)
        state = _sqlstate(error)
        # Later lines of the driver's message may quote a row, and with it a job's arguments.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"Cannot use the jobs database {self.label}: {cause}."
        if state == "42501":
            message += (
                " Run `flask jobs upgrade` as a role that may create tables, and grant this role"
                " the use of the schema flask_jobs and its tables."
            )
        refused = state[:2] in ("22", "23", "54")  # Bad data, a constraint, a size limit.
        return (DataRejected if refused else DatabaseError)(message)


def _choose_driver(url: sa.URL) -> str:
    named = url.drivername.partition("+")[2]
    for driver in sorted(["psycopg", "psycopg2"], key=lambda driver: driver != named):
        if find_spec(driver):
            return driver
    raise InvalidValue(
        "JOBS_DATABASE_URL", 'PostgreSQL needs a driver. Run: pip install "psycopg[binary]"'
    )


def _place(url: sa.URL) -> tuple[object, ...]:
    host = url.query.get("host", url.host)
    return (
        "localhost" if host == "127.0.0.1" else host,
        str(url.query.get("port", url.port or 5432)),
        url.database or url.username,
    )


def _is_pooled(connection: Any) -> bool:
    """Whether a pooler is answering. It introduces itself with a process id of its own making."""
    cursor = connection.cursor()
    cursor.execute("SELECT pg_backend_pid()")
    return bool(cursor.fetchone()[0] != connection.info.backend_pid)


def _prepare_unless_pooled(connection: Any, _record: object) -> None:
    if hasattr(connection, "prepare_threshold") and _is_pooled(connection):
        connection.prepare_threshold = None


def _discard_notifications(connection: Any) -> None:
    if hasattr(connection, "poll"):  # psycopg 2
        connection.poll()
        connection.notifies.clear()
    else:
        connection.pgconn.consume_input()
        while connection.pgconn.notifies():
            pass


def _sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""
