"""Opens connections from a URL, in the way that the app's own engine does."""

import re
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa

from flask_jobs.model.errors import DatabaseError, InvalidValue

_DRIVERS = ("psycopg", "psycopg2")
_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
}
_SEVERAL_HOSTS = re.compile(
    r"(?P<start>[^/]+//(?:[^/]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<rest>[^@]*)"
)
_HOST = re.compile(r"(?:\[(?P<address>.*)\]|(?P<name>[^:]*))(?::(?P<port>\d+))?")


class Connector:
    def __init__(
        self, url: sa.URL, options: Mapping[str, Any], app_engines: Callable[[], Iterable[Any]]
    ) -> None:
        """`options` are the app's engine options, of which those about connecting apply."""
        self.url = url.set(drivername=f"postgresql+{_choose_driver(url)}")
        self._app_engines = app_engines
        self._creator = options.get("creator")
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
        handle = self._engine.raw_connection()
        connection: Any = handle.driver_connection
        handle.detach()
        if hasattr(connection, "prepare_threshold") and is_behind_pooler(connection):
            connection.prepare_threshold = None
        return connection

    def app_engine(self) -> Any:
        """The app's own engine for this database and role, if it has one."""
        wanted = (place_of(self.url), self.url.username)
        engines = self._app_engines()
        return next((e for e in engines if (place_of(e.url), e.url.username) == wanted), None)

    def _connect_as_the_app_does(self, dialect: Any, record: Any, args: Any, params: Any) -> Any:
        """A listener may set a fresh password, such as an IAM token, or connect by itself."""
        connection = self._creator() if self._creator else None
        if connection is None and (engine := self.app_engine()):
            for listener in engine.dialect.dispatch.do_connect:
                if (connection := listener(engine.dialect, record, args, params)) is not None:
                    break
        if connection is None:
            return None
        driver = self.url.get_driver_name()
        makers = [kind.__module__.partition(".")[0] for kind in type(connection).__mro__]
        if driver not in makers:
            connection.close()
            raise DatabaseError(
                f"The app's engine connects with {makers[0]}, and Flask-Jobs needs {driver} here. "
                f"Have the app use {driver}, or give JOBS_DATABASE_URL a URL of its own."
            )
        return connection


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
    cursor = connection.cursor()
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
