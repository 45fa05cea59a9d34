"""A jobs database on PostgreSQL, with its pool of connections."""

import math
import os
import selectors
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa

from flask_jobs.database.database import PATIENCE, Database
from flask_jobs.database.postgres.connecting import (
    Connector,
    NoAnswer,
    WatchedCursor,
    is_usable,
    label_of,
    place_of,
)
from flask_jobs.database.postgres.statements import PostgresTransaction
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.errors import DatabaseError, DataRejected
from flask_jobs.model.values.text import first_line

# A pool that keeps one connection while its process is idle.
#
# A server allows few connections, and every web process has a pool. So threads share one for as
# long as that costs them little, and the others are closed soon after their last use.

SIZE = 4
_GROW_AFTER = 0.05
"""Seconds that threads have waited, together and within a second, before another is opened."""
_CLOSE_SPARE_AFTER = 2.0


@dataclass(eq=False)
class Pooled:
    connection: Any
    opened_at: float = field(default_factory=time.monotonic)
    used_at: float = 0.0
    """When it was last given back, or 0 for a new connection."""
    replan_at: float = 0.0
    is_broken: bool = False


class ConnectionPool:
    """It belongs to the process that made it."""

    def __init__(self, connect: Callable[[], Any], max_age: float) -> None:
        self.pid = os.getpid()
        self._connect = connect
        self._max_age = max_age
        self._changed = threading.Condition()
        self._idle: list[Pooled] = []
        """The one that was used last comes last."""
        self._count = 0
        self._waited = self._waited_since = 0.0
        self._is_trimming = False
        weakref.finalize(self, _close_all, self._idle, self.pid)

    def take(self) -> Pooled:
        if pooled := self._take_idle_or_make_room():
            return pooled
        try:
            return Pooled(self._connect())
        except BaseException:
            self._forget(1)
            raise

    def give_back(self, pooled: Pooled) -> None:
        pooled.used_at = time.monotonic()
        if pooled.is_broken:
            self._discard([pooled])
            return
        with self._changed:
            self._idle.append(pooled)
            self._changed.notify()
            starts_trimming = len(self._idle) > 1 and not self._is_trimming
            self._is_trimming |= starts_trimming
        if starts_trimming:
            try:
                threading.Thread(target=self._trim, name="jobs-connections", daemon=True).start()
            except RuntimeError:  # Out of threads, or exiting. The next call tries again.
                self._is_trimming = False

    def close_idle(self) -> None:
        with self._changed:
            idle, self._idle[:] = self._idle.copy(), []
        self._discard(idle)

    def _take_idle_or_make_room(self) -> Pooled | None:
        began = time.monotonic()
        with self._changed:
            if began - self._waited_since > 1:
                self._waited, self._waited_since = 0.0, began
            while not self._idle:
                has_room = self._count < SIZE
                if has_room and (self._waited >= _GROW_AFTER or not self._count):
                    self._count, self._waited = self._count + 1, 0.0
                    return None
                if (now := time.monotonic()) - began > PATIENCE:
                    raise DatabaseError(
                        f"No connection to the jobs database was free in {PATIENCE:.0f} s."
                    )
                self._changed.wait(_GROW_AFTER if has_room else PATIENCE)
                self._waited += time.monotonic() - now
            pooled = self._idle.pop()
        if began - pooled.opened_at < self._max_age:
            return pooled
        _close_all([pooled], self.pid)
        return None

    def _trim(self) -> None:
        is_done = False
        while not is_done:
            time.sleep(_CLOSE_SPARE_AFTER / 4)
            with self._changed:
                too_old = time.monotonic() - _CLOSE_SPARE_AFTER
                spare = [pooled for pooled in self._idle[:-1] if pooled.used_at < too_old]
                self._idle[:] = [pooled for pooled in self._idle if pooled not in spare]
                is_done = self._count - len(spare) <= 1
                self._is_trimming = not is_done
            self._discard(spare)

    def _discard(self, connections: list[Pooled]) -> None:
        _close_all(connections, self.pid)
        self._forget(len(connections))

    def _forget(self, count: int) -> None:
        with self._changed:
            self._count -= count
            self._changed.notify(count)


def _close_all(connections: list[Pooled], pid: int) -> None:
    """A fork leaves them alone, or it would end its parent's sessions."""
    if os.getpid() != pid:
        return
    for pooled in connections:
        with suppress(Exception):
            pooled.connection.close()


T = TypeVar("T")

_NOTIFY_EVERY = 0.005
"""Seconds. A worker polls again 20 ms after it was woken, and so finds what came in between."""
_PLANS_LAST = 3.0
"""Seconds, since a plan that was made for a nearly empty table may read the whole of a full one."""
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"

# A queue's statistics are always out of date, so the planner is held to the indexes that each
# statement was written for. The idle timeout frees the locks of a process that has been frozen.
# Times are floats, which a server with fewer digits, as Supabase's, would round as it sends them.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_NOW},
    set_config('statement_timeout', '{PATIENCE:.0f}s', true),
    set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true),
    set_config('jit', 'off', true),
    set_config('extra_float_digits', '3', true)"""


class _StaleConnection(Exception):
    """A pooled connection had died while it was idle."""


class PostgreSQL(Database):
    kind = "postgresql"

    def __init__(self, connector: Connector, *, namespace: str | None, auto_migrate: bool) -> None:
        super().__init__(namespace=namespace, auto_migrate=auto_migrate)
        self.label = label_of(connector.url) + (f" (namespace {namespace})" if namespace else "")
        self._connector = connector
        self._driver_error = self._connector.driver.Error
        self.driver_errors = (
            self._driver_error,
            sa.exc.SQLAlchemyError,
            _StaleConnection,
            NoAnswer,
        )
        self._pool = ConnectionPool(self._connector.connect, self._connector.max_age)
        self._notified_at = -math.inf

    def is_at(self, url: sa.URL) -> bool:
        return is_usable(url) and place_of(url) == place_of(self._connector.url)

    def close(self) -> None:
        self._check_location()
        self._pool.close_idle()

    def app_schema(self) -> str | None:
        if (engine := self._connector.app_engine()) is None:
            return self.peek(lambda db: db.value("SELECT current_schema()"))  # type: ignore[no-any-return]
        # On a new connection, whose `search_path` the app's listeners have set and no request has.
        with self._errors_explained(), closing(engine.pool.recreate().connect()) as connection:
            connection.detach()
            cursor = connection.cursor()
            cursor.execute("SELECT current_schema()")
            return cursor.fetchone()[0]  # type: ignore[no-any-return]

    def wake_workers(self) -> None:
        if self._is_time_to_notify():
            with suppress(DatabaseError, *self.driver_errors):
                self._check_location()
                pool = self._pool
                pooled = pool.take()
                self._notify(pooled)
                pool.give_back(pooled)

    def listen(self, wake: Callable[[], None], stop: threading.Event) -> None:
        with self._errors_explained(), closing(self._connector.connect()) as connection:
            if not self._connector.is_direct:
                return  # A pooler would pass our LISTEN on to others.
            connection.cursor().execute(f"LISTEN {self.schema}")
            self.is_listening = True
            try:
                wake()
                _wake_on_notifications(connection, wake, stop)
            finally:
                self.is_listening = False

    def _check_location(self) -> None:
        if self._pool.pid != os.getpid():
            self._pool = ConnectionPool(self._connector.connect, self._connector.max_age)

    def _transact(
        self, writes: bool, work: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        def transact(cursor: WatchedCursor, pooled: Pooled) -> T:
            with self._safe_to_repeat(pooled):
                cursor.execute(_BEGIN)
            if cursor.description is None:  # psycopg 3 starts at the first statement's result.
                cursor.nextset()
            db = self._transaction(cursor, float(cursor.fetchone()[0]))
            result = work(db, *args, **kwargs)
            cursor.execute("COMMIT")
            if db.wakes_workers and self._is_time_to_notify():
                self._notify(pooled)
            return result

        return self._use(transact)

    def _execute(self, work: Callable[[Transaction], T]) -> T:
        def execute(cursor: WatchedCursor, pooled: Pooled) -> T:
            with self._safe_to_repeat(pooled):
                return work(self._transaction(cursor, math.nan))

        # Behind a pooler, only a transaction can have a time limit.
        return (
            self._use(execute) if self._connector.is_direct else self._transact(True, work, (), {})
        )

    def _use(self, work: Callable[[WatchedCursor, Pooled], T]) -> T:
        pool = self._pool
        pooled = pool.take()
        try:
            cursor = WatchedCursor(pooled.connection)
            if time.monotonic() > pooled.replan_at:
                with self._safe_to_repeat(pooled):
                    cursor.execute("DISCARD PLANS")
                pooled.replan_at = time.monotonic() + _PLANS_LAST
            return work(cursor, pooled)
        except NoAnswer:
            pooled.is_broken = True
            pool.close_idle()  # They lead to the same silent server.
            raise
        except BaseException as error:
            self._execute_or_discard(pooled, "ROLLBACK")
            if _sqlstate(error) == "25006":  # Read-only: a new connection may find the primary.
                pooled.is_broken = True
            raise
        finally:
            pool.give_back(pooled)

    @contextmanager
    def _safe_to_repeat(self, pooled: Pooled) -> Iterator[None]:
        """Around the first statements on a connection, which may have died while it was idle."""
        try:
            yield
        except self._driver_error as error:
            self._execute_or_discard(pooled, "ROLLBACK")
            if pooled.used_at and pooled.is_broken:
                raise _StaleConnection from error
            raise

    def _is_time_to_notify(self) -> bool:
        if is_time := time.monotonic() - self._notified_at >= _NOTIFY_EVERY:
            self._notified_at = time.monotonic()
        return is_time

    def _notify(self, pooled: Pooled) -> None:
        """Never inside a transaction: the server commits those that notify one at a time."""
        self._execute_or_discard(pooled, f"NOTIFY {self.schema}")

    def _execute_or_discard(self, pooled: Pooled, statement: str) -> None:
        pooled.is_broken = True
        with suppress(self._driver_error, NoAnswer):
            WatchedCursor(pooled.connection).execute(statement)
            pooled.is_broken = False

    def _transaction(self, cursor: Any, now: float) -> Transaction:
        return PostgresTransaction(cursor, self.schema, self.clock() if self.clock else now)

    def _borrow(self, connection: sa.Connection) -> Transaction:
        self.prepare_once()
        now = connection.exec_driver_sql(_NOW).scalar_one()
        return self._transaction(connection.connection.cursor(), now)

    def _is_conflict(self, error: BaseException) -> bool:
        # A deadlock, a lock timeout, or a lone statement under the server's own isolation level.
        lost_a_race = _sqlstate(error) in ("40P01", "55P03", "40001")
        return lost_a_race or isinstance(error, _StaleConnection)

    def _explain_to_app(self, error: BaseException, connection: sa.Connection) -> Exception:
        """An app that retries a serialisation failure or a deadlock expects SQLAlchemy's error."""
        cause: Any = getattr(error, "orig", error)
        if not _sqlstate(cause).startswith("40"):
            return self._explain(error)
        dialect = connection.dialect
        base = dialect.loaded_dbapi.Error
        wrapped: Exception = sa.exc.DBAPIError.instance(None, None, cause, base, dialect=dialect)
        return wrapped

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise self._explain(error) from error

    def _explain(self, error: BaseException) -> DatabaseError:
        error = getattr(error, "orig", error)
        state = _sqlstate(error)
        # Later lines of the driver's message may quote a row, and with it a job's arguments.
        cause = first_line(error).rstrip(".")
        message = f"Cannot use the jobs database {self.label}: {cause}."
        if state == "42501":
            message += (
                " Run `flask jobs upgrade` as a role that may create tables, and grant this role"
                f" the use of the schema {self.schema} and its tables."
            )
        refused = state[:2] in ("22", "23", "54")  # Bad data, a constraint, a size limit.
        return (DataRejected if refused else DatabaseError)(message)


def _wake_on_notifications(
    connection: Any, wake: Callable[[], None], stop: threading.Event
) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        while not stop.is_set():
            if selector.select(timeout=1):
                _discard_notifications(connection)
                wake()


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
