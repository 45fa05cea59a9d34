"""What SQLAlchemy knows about a transaction, and tells in public only from a recent release on."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import SessionTransaction


def connections_of(transaction: "SessionTransaction") -> "set[Connection]":
    """One for each database that it has used so far. In 2.0 only a private name has them."""
    if hasattr(transaction, "connections"):
        return set(transaction.connections)
    return {connection for connection, *_ in transaction._connections.values()}


def is_autocommit(connection: "Connection") -> bool:
    """Whether each statement commits by itself, by a setting of SQLAlchemy's or of the driver's."""
    driver: Any = connection.connection.dbapi_connection
    if getattr(driver, "autocommit", None) is True:
        return True
    if connection.dialect.name == "sqlite":  # An app may turn the driver's BEGIN off, and send it.
        driver = connection.connection.driver_connection  # With aiosqlite, the other is an adapter.
        return driver.isolation_level is None and not driver.in_transaction
    with suppress(AttributeError, NotImplementedError):  # It is from 2.0.43, for most drivers.
        return connection.dialect.detect_autocommit_setting(driver)
    return connection._is_autocommit_isolation()
