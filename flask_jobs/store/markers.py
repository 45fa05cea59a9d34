"""Markers: rows in the app's own database, each committed with the writes of one step."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from flask_jobs.store.app_tables import LONG_TEXT, AppTable

TABLE = AppTable(
    "flask_jobs_step_markers",
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("result", LONG_TEXT),
)


class Marker(NamedTuple):
    id: str
    result: str | None


def add(connection: sa.Connection, marker: Marker) -> None:
    connection.execute(_insertion(TABLE.on(connection)), marker._asdict())


def get(connection: sa.Connection, marker_id: str) -> Marker | None:
    row = connection.execute(_selection(TABLE.on(connection)), {"id": marker_id}).first()
    return Marker._make(row) if row else None


def get_once_settled(engine: sa.Engine, marker_id: str) -> Marker | None:
    """Like `get`, but a transaction that has added it is waited for, as only an insert does."""
    with engine.connect() as connection:
        if connection.dialect.name == "postgresql":  # The others have a limit by default.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
        try:
            add(connection, Marker(marker_id, None))
        except sa.exc.IntegrityError:
            connection.rollback()
            return get(connection, marker_id)
        connection.rollback()
        return None


def delete(ids: Sequence[str], engine: sa.Engine) -> None:
    with engine.begin() as connection:
        table = TABLE.on(connection)
        connection.execute(table.delete().where(table.c.id.in_(ids)))


# Each step runs these two, and building one takes about as long as running it.


@functools.cache
def _insertion(table: sa.Table) -> sa.Executable:
    return table.insert()


@functools.cache
def _selection(table: sa.Table) -> sa.Executable:
    return table.select().where(table.c.id == sa.bindparam("id"))
