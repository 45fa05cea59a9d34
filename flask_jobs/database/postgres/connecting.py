"""Connections to PostgreSQL: opening them, and cutting those that hang."""

import math
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa

from flask_jobs.database.database import PATIENCE
from flask_jobs.model.errors import DatabaseError, InvalidValue

# Cuts a connection whose server has stopped answering.
#
# TCP keepalives cannot: a frozen server's kernel, or a proxy, still answers them. Neither driver
# has a time limit of its own, but both give up once their socket is shut down.

SILENCE = PATIENCE + 5
"""Seconds to wait for an answer. A live server has cancelled the statement before then."""


class NoAnswer(Exception):
    """The statement may or may not have been carried out."""


class WatchedCursor:
    def __init__(self, connection: Any) -> None:
        self._cursor = connection.cursor()
        self._socket = connection.fileno()
        self._was_cut = False
        self.patience = SILENCE

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, *statement: Any) -> None:
        try:
            _watchdog.add(self)
            self._cursor.execute(*statement)
        finally:
            _watchdog.remove(self)
            if self._was_cut:
                raise NoAnswer(f"it did not answer for {SILENCE:.0f} s")

    def cut(self) -> None:
        self._was_cut = True
        with suppress(OSError):
            link = socket.socket(fileno=self._socket)
            try:
                link.shutdown(socket.SHUT_RDWR)
            finally:
                link.detach()  # The driver closes it.


class _Watchdog:
    """Its thread ends within a second of the last statement."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[WatchedCursor, float] = {}
        self._is_watching = False

    def add(self, cursor: WatchedCursor) -> None:
        with self._lock:
            self._deadlines[cursor] = time.monotonic() + cursor.patience
            if self._is_watching:
                return
            self._is_watching = True
        try:
            threading.Thread(target=self._watch, name="jobs-watchdog", daemon=True).start()
        except RuntimeError:  # Out of threads, or exiting: the statement goes unwatched.
            self._is_watching = False

    def remove(self, cursor: WatchedCursor) -> None:
        with self._lock:
            self._deadlines.pop(cursor, None)

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                for cursor, deadline in list(self._deadlines.items()):
                    if time.monotonic() > deadline:
                        del self._deadlines[cursor]
                        cursor.cut()
                if not self._deadlines:
                    self._is_watching = False
                    return


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)


# Opens connections from a URL, in the way that the app's own engine does.

_DRIVERS = ("psycopg", "psycopg2")
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
}
_SEVERAL_HOSTS = re.compile(
    r"(?P<start>[^/]+//(?:[^/]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<rest>[^@?]*(?:\?.*)?)"
)
_HOST = re.compile(r"(?:\[(?P<address>.*)\]|(?P<name>[^:]*))(?::(?P<port>\d+))?")


class Connector:
    def __init__(
        self,
        url: sa.URL,
        options: Mapping[str, Any],
        app_engines: Callable[[], Iterable[Any]],
        app_context: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """`options` are the app's engine options, of which those about connecting apply."""
        self.url = url.set(drivername=f"postgresql+{_choose_driver(url)}")
        self._named_driver = url.drivername.partition("+")[2]
        self._app_engines = app_engines
        self._app_context = app_context
        self.is_direct = False
        """Whether its last connection led to the server itself. Through a pooler, no SET lasts."""
        self._creator = options.get("creator")
        self.max_age = age if (age := options.get("pool_recycle", -1)) > 0 else math.inf
        defaults: dict[str, Any] = {**_TIMEOUTS, "client_encoding": "utf8"}
        if "," in place_of(url)[0]:
            defaults["target_session_attrs"] = "read-write"  # Never a standby.
        self._engine = sa.create_engine(
            self.url,
            connect_args={name: value for name, value in defaults.items() if name not in url.query}
            | options.get("connect_args", {}),
            isolation_level="AUTOCOMMIT",  # Transactions are begun and ended by statements.
            poolclass=sa.NullPool,
        )
        self.driver = self._engine.dialect.loaded_dbapi
        sa.event.listen(self._engine, "do_connect", self._connect_as_the_app_does)

    def connect(self) -> Any:
        """A connection of the driver's, which the caller must close."""
        try:
            handle = self._engine.raw_connection()
        except self.driver.ProgrammingError as error:
            if self._named_driver in ("", *_DRIVERS):
                raise
            raise self._wrong_driver(self._named_driver) from error  # Its `connect_args`.
        connection: Any = handle.driver_connection
        handle.detach()
        self.is_direct = not is_behind_pooler(connection)
        if self.is_direct:
            WatchedCursor(connection).execute(f"SET statement_timeout = '{PATIENCE:.0f}s'")
        elif hasattr(connection, "prepare_threshold"):
            connection.prepare_threshold = None
        return connection

    def app_engine(self) -> Any:
        """The app's own engine for this database and role, if it has one."""
        wanted = (place_of(self.url), self.url.username)
        engines = self._app_engines()
        return next((e for e in engines if (place_of(e.url), e.url.username) == wanted), None)

    def _connect_as_the_app_does(self, dialect: Any, record: Any, args: Any, params: Any) -> Any:
        """A listener may set a fresh password, such as an IAM token, or connect by itself."""
        engine = self.app_engine()
        hooks = [self._creator] if self._creator else []
        for listener in engine.dialect.dispatch.do_connect if engine else ():
            hooks.append(partial(listener, engine.dialect, record, args, params))
        connection = next((made for hook in hooks if (made := self._call(hook)) is not None), None)
        makers = [kind.__module__.partition(".")[0] for kind in type(connection).__mro__]
        if connection is None or self.url.get_driver_name() in makers:
            return connection
        connection.close()
        if self._creator or not place_of(self.url)[0]:
            raise self._wrong_driver(makers[0])
        return None  # The URL is enough to connect with.

    def _call(self, hook: Callable[[], Any]) -> Any:
        try:
            with self._app_context():
                return hook()
        except self.driver.Error:
            raise
        except Exception as error:
            raise DatabaseError(
                f"The app's own way to connect to {label_of(self.url)} failed: {error!r}"
            ) from error

    def _wrong_driver(self, theirs: str) -> DatabaseError:
        ours = self.url.get_driver_name()
        return DatabaseError(
            f"The app's engine connects with {theirs}, and Flask-Jobs needs {ours} here. "
            f"Have the app use {ours}, or give JOBS_DATABASE_URL a URL of its own."
        )


def parse_url(url: Any) -> sa.URL:
    """SQLAlchemy reads libpq's `host1:5432,host2:5432` only from the query string."""
    if not (isinstance(url, str) and (several := _SEVERAL_HOSTS.fullmatch(url))):
        return sa.make_url(url)
    hosts = [_HOST.fullmatch(host.strip()) for host in several["hosts"].split(",")]
    if not all(hosts):
        raise ValueError("A host or port is not valid.")
    query = {
        "host": ",".join(unquote(host["address"] or host["name"]) for host in hosts if host),
        "port": ",".join(host["port"] or "5432" for host in hosts if host),
    }
    return sa.make_url(several["start"] + several["rest"]).update_query_dict(query)


def label_of(url: sa.URL) -> str:
    """The URL without its password, driver and options."""
    label = url.set(drivername="postgresql", query={}).render_as_string()
    return f"{label}?host={place_of(url)[0]}" if "host" in url.query else label


def place_of(url: sa.URL) -> tuple[str, str, str]:
    """The hosts, ports and name of a database."""
    query = url.normalized_query
    host = ",".join(query.get("host", [url.host or ""]))
    port = ",".join(query.get("port", [str(url.port or 5432)]))
    return "localhost" if host == "127.0.0.1" else host, port, url.database or url.username or ""


def is_usable(url: sa.URL) -> bool:
    return url.get_backend_name() == "postgresql" and url.get_driver_name() in _DRIVERS


def is_behind_pooler(connection: Any) -> bool:
    """A pooler introduces itself with a process id of its own making."""
    cursor = WatchedCursor(connection)
    cursor.execute("SELECT pg_backend_pid()")
    return bool(cursor.fetchone()[0] != connection.info.backend_pid)


def _choose_driver(url: sa.URL) -> str:
    """The one that SQLAlchemy would choose, if it can be used, since a `creator` fits only that."""
    named = url.drivername.partition("+")[2] or sa.make_url("postgresql://").get_driver_name()
    for driver in sorted(_DRIVERS, key=lambda driver: driver != named):
        if find_spec(driver):
            return driver
    raise InvalidValue(
        "JOBS_DATABASE_URL",
        'Flask-Jobs reaches PostgreSQL through psycopg 3 or 2. Run: pip install "psycopg[binary]"',
    )
