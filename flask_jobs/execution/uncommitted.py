"""Notices writes of a job's, through the app's SQLAlchemy engines, that have not been committed."""

import re
import weakref
from typing import Any

from flask import Flask, current_app, g, has_app_context

from flask_jobs.compat import loaded
from flask_jobs.execution.claim import current_claim
from flask_jobs.store.location import engines_of

_WRITE = re.compile(
    r"\s*(/\*.*?\*/\s*)?(insert|update|delete|replace|merge"
    r"|with\b.*[()]\s*(insert|update|delete)\s)",
    re.IGNORECASE | re.DOTALL,
)
_watched: weakref.WeakSet[Flask] = weakref.WeakSet()
_writes: weakref.WeakKeyDictionary[object, set[tuple[Any, Any]]] = weakref.WeakKeyDictionary()
"""For the `g` of each app context: the transactions that have written, each with its savepoint."""


def watch(app: Flask) -> None:
    """Begin to listen to the app's engines, before its first job writes."""
    if app in _watched:
        return
    for engine in engines_of(app):
        from sqlalchemy import event

        event.listen(engine, "after_cursor_execute", _note_statement)
        event.listen(engine, "rollback_savepoint", _forget_savepoint)
    _watched.add(app)


def has_writes() -> bool:
    return bool(transactions())


def transactions() -> list[object]:
    """Those that are open and have written, or whose session holds changes."""
    if not (loaded.attribute("sqlalchemy", "event") and has_app_context()):
        return []
    found = [transaction for transaction, _ in _writes_here() if transaction.is_active]
    if not found:
        _writes_here().clear()
    if (db := current_app.extensions.get("sqlalchemy")) is None or not db.session.registry.has():
        return found
    from flask_jobs.client import commit_hooks

    session = db.session()
    is_changed = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    if found or is_changed or commit_hooks.has_actions(session):
        found.append(session.get_transaction())
    return found


def _writes_here() -> set[tuple[Any, Any]]:
    return _writes.setdefault(g._get_current_object(), set())


def _note_statement(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
    is_write = current_claim.get() and has_app_context() and _WRITE.match(statement)
    if is_write and connection.in_transaction() and not connection._is_autocommit_isolation():
        _writes_here().add((connection.get_transaction(), connection.get_nested_transaction()))


def _forget_savepoint(connection: Any, *_: Any) -> None:
    if current_claim.get() and has_app_context():
        _writes_here().discard((connection.get_transaction(), connection.get_nested_transaction()))
