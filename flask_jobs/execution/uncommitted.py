"""Notices what a job has written or changed through SQLAlchemy, and has not committed."""

import functools
import re
import weakref
from typing import Any

from flask import g, has_app_context

from flask_jobs.compat import loaded
from flask_jobs.compat.sqlalchemy import connections_of, is_autocommit
from flask_jobs.execution.claim import current_claim
from flask_jobs.model.errors import Fail

_COMMENTS = r"(?s:\s|/\*.*?\*/|--[^\n]*)*+"
_CHANGES_ROWS = re.compile(
    _COMMENTS + r"(insert|update|delete|replace|merge|with\b.*[()]\s*(insert|update|delete)\s)",
    re.IGNORECASE | re.DOTALL,
)
_CHANGES_TABLES = re.compile(_COMMENTS + "(create|alter|drop|truncate|refresh)", re.IGNORECASE)


class _Work:
    """The sessions and transactions that a job has used in one app context."""

    def __init__(self) -> None:
        self.sessions: weakref.WeakSet[Any] = weakref.WeakSet()
        self.depth: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """How many savepoints each transaction has open."""
        self.written: dict[Any, int] = {}
        """For each transaction that has written, the least depth that has a write in it."""

    def write(self, transaction: Any) -> None:
        depth = self.depth.get(transaction, 0)
        self.written = {known: least for known, least in self.written.items() if known.is_active}
        self.written[transaction] = min(depth, self.written.get(transaction, depth))

    def begin_savepoint(self, transaction: Any) -> None:
        self.depth[transaction] = self.depth.get(transaction, 0) + 1

    def end_savepoint(self, transaction: Any, *, is_kept: bool) -> None:
        depth = self.depth[transaction] = self.depth.get(transaction, 0) - 1
        if self.written.get(transaction, depth) > depth:  # All its writes are in this savepoint.
            del self.written[transaction]
            if is_kept:
                self.write(transaction)


_work: weakref.WeakKeyDictionary[object, _Work] = weakref.WeakKeyDictionary()
"""By the `g` of the app context."""


def watch() -> None:
    """Listen to all engines and sessions from now on, if the app has loaded SQLAlchemy."""
    if loaded.attribute("sqlalchemy", "Engine"):
        _listen()


def require_commit(who: str) -> None:
    """Work that has returned is taken to be done, and its writes are about to be rolled back."""
    if has_writes():
        raise Fail(
            f"{who} returned with database writes that are not committed. Call "
            "db.session.commit() to keep them, or db.session.rollback() to discard them."
        )


def has_writes() -> bool:
    return bool(transactions())


def transactions() -> list[object]:
    """Those that are open and have written, or whose session holds changes."""
    if not (_work and has_app_context() and (work := _work.get(g._get_current_object()))):
        return []
    written: list[object] = [transaction for transaction in work.written if transaction.is_active]
    return written + [s.get_transaction() for s in list(work.sessions) if _holds_changes(s)]


def _holds_changes(session: Any) -> bool:
    from flask_jobs.client import commit_hooks  # Loads SQLAlchemy.

    is_changed = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    return bool(is_changed) or commit_hooks.are_waiting(session)


@functools.cache
def _listen() -> None:
    from sqlalchemy import Engine, event
    from sqlalchemy.orm import Session

    event.listen(Engine, "after_cursor_execute", _on_statement)
    event.listen(Engine, "savepoint", _on_savepoint)
    event.listen(Engine, "release_savepoint", functools.partial(_on_savepoint_end, is_kept=True))
    event.listen(Engine, "rollback_savepoint", functools.partial(_on_savepoint_end, is_kept=False))
    event.listen(Session, "after_transaction_create", _on_session_begin)
    event.listen(Session, "after_transaction_end", _on_session_end)


def _work_here() -> _Work | None:
    """None outside a job."""
    if not (current_claim.get() and has_app_context()):
        return None
    key = g._get_current_object()
    return _work.get(key) or _work.setdefault(key, _Work())


def _on_statement(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
    work = _work_here()
    if work and _has_written(connection, cursor, statement) and not is_autocommit(connection):
        work.write(connection.get_transaction())


def _has_written(connection: Any, cursor: Any, statement: str) -> bool:
    dialect = connection.dialect.name
    if not connection.in_transaction():
        return False
    if _CHANGES_ROWS.match(statement):
        # SQLite counts the rows of a RETURNING only as they are fetched.
        return bool(cursor.rowcount or (dialect == "sqlite" and cursor.description))
    return dialect == "postgresql" and bool(_CHANGES_TABLES.match(statement))  # Others commit it.


def _on_savepoint(connection: Any, *_: Any) -> None:
    if work := _work_here():
        work.begin_savepoint(connection.get_transaction())


def _on_savepoint_end(connection: Any, *_: Any, is_kept: bool) -> None:
    if work := _work_here():
        work.end_savepoint(connection.get_transaction(), is_kept=is_kept)


def _on_session_begin(session: Any, transaction: Any) -> None:
    if work := _work_here():
        work.sessions.add(session)


def _on_session_end(session: Any, transaction: Any) -> None:
    """The session's commit counts, also where a test keeps a transaction open around it."""
    if transaction.parent is None and (work := _work_here()):
        for connection in connections_of(transaction):
            work.written.pop(connection.get_transaction(), None)
