"""Finding and making the tables that we keep in the app's own database.

The app may use any database that SQLAlchemy knows, so their statements are built with SQLAlchemy.
"""

import weakref
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from flask_jobs.model.errors import SchemaError
from flask_jobs.model.values.text import first_line

LONG_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
_ON_MYSQL: dict[str, Any] = {  # The server's defaults may lack transactions, or be latin1.
    f"{dialect}_{option}": value
    for dialect in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"))
}
_MAY_NOT_CREATE = "JOBS_AUTO_MIGRATE is off"


class AppTable:
    def __init__(self, name: str, *columns: sa.Column[Any]) -> None:
        self._by_schema: dict[str | None, sa.Table] = {
            None: sa.Table(name, sa.MetaData(), *columns, **_ON_MYSQL)
        }
        self.name = name
        self._found_in: weakref.WeakSet[sa.Engine] = weakref.WeakSet()

    def on(self, connection: sa.Connection) -> sa.Table:
        # Named in full, since a request may have changed `search_path` to a tenant's schema.
        dialect = connection.dialect
        schema = dialect.default_schema_name if dialect.name == "postgresql" else None
        if schema and schema not in self._by_schema:
            self._by_schema[schema] = self._by_schema[None].to_metadata(sa.MetaData(), schema)
        return self._by_schema[schema]

    def exists(self, engine: sa.Engine) -> bool:
        if engine not in self._found_in:
            url = engine.url
            is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
            if is_file and not Path(url.database or "").exists():  # Connecting would make it.
                return False
            with engine.connect() as connection:
                if not sa.inspect(connection).has_table(self.name, self.on(connection).schema):
                    return False
            self._found_in.add(engine)
        return True

    def forget(self, engine: sa.Engine) -> None:
        """Look for the table again next time, as after an error."""
        self._found_in.discard(engine)

    def create(self, engine: sa.Engine) -> None:
        """Make the table, in a transaction of its own."""
        try:
            with engine.begin() as connection:
                self.on(connection).create(connection, checkfirst=True)
        except sa.exc.DBAPIError as error:
            if not self.exists(engine):  # Otherwise another process was first.
                raise self._missing(engine, first_line(error.orig)) from error

    def ensure(self, connection: sa.Connection, *, may_create: bool) -> None:
        """Make sure of the table, although the app has a transaction open on `connection`."""
        engine = connection.engine
        if connection.dialect.name == "sqlite":
            # Another connection would wait for this one's write lock. And SQLite, unlike MariaDB,
            # can make a table without committing.
            begin_on_sqlite(connection)
            if may_create:
                connection.execute(sa.schema.CreateTable(self.on(connection), if_not_exists=True))
            elif not sa.inspect(connection).has_table(self.name):
                raise self._missing(engine, _MAY_NOT_CREATE)
        elif engine not in self._found_in:
            own = engine_like(engine)  # The app's pool may be full, or share the open connection.
            try:
                if may_create:
                    self.create(own)
                elif not self.exists(own):
                    raise self._missing(engine, _MAY_NOT_CREATE)
            finally:
                own.dispose()
            self._found_in.add(engine)

    def _missing(self, engine: sa.Engine, cause: str) -> SchemaError:
        return SchemaError(
            f"session= needs the table {self.name} in {label_of(engine)}, and cannot make it: "
            f"{cause}. Run `flask jobs upgrade` as a role that may create tables, and let this "
            "role select, insert and delete its rows."
        )


def begin_on_sqlite(connection: sa.Connection) -> None:
    """Python's driver begins a transaction by itself only before a statement that changes rows."""
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def engine_like(app_engine: sa.Engine) -> sa.Engine:
    """One that connects as the app's does, but uses neither its connections nor its `echo`."""
    return sa.Engine(app_engine.pool.recreate(), app_engine.dialect, app_engine.url)


def label_of(engine: sa.Engine) -> str:
    return engine.url.set(query={}).render_as_string()
