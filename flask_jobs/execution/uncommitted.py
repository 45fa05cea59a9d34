"""Notices what a job has written or changed through SQLAlchemy, and has not committed."""

import functools
import re
import weakref
from typing import Any

from flask import Flask, current_app, g, has_app_context

from flask_jobs.compat import loaded
from flask_jobs.compat.sqlalchemy import connections_of, is_autocommit
from flask_jobs.database.location import engines_of, is_lasting
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.model.errors import Fail

_COMMENTS = r"(?is)(?:\s|/\*.*?\*/|--[^\n]*)*+"
_CHANGES_ROWS = re.compile(
    _COMMENTS + r"(insert|update|delete|replace|merge|with\b.*[()]\s*(insert|update|delete)\s)"
)
_CHANGES_TABLES = re.compile(_COMMENTS + r"(create(?!\s+temp)|alter|drop|truncate|refresh)")
_COMMITS = re.compile(_COMMENTS + "commit")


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

    def uncommitted(self) -> list[object]:
        written = [each for each in list(self.written) if each.is_active and self._may_commit(each)]
        return written + [s.get_transaction() for s in list(self.sessions) if _holds_changes(s)]

    def _may_commit(self, transaction: Any) -> bool:
        """A job can commit one that a test keeps open only through a session that joins it."""
        begun = filter(None, (session.get_transaction() for session in list(self.sessions)))
        connection = transaction.connection
        return connection in _begun_by_jobs or any(connection in connections_of(t) for t in begun)


_work: weakref.WeakKeyDictionary[object, _Work] = weakref.WeakKeyDictionary()
"""By the `g` of the app context."""
_left_open: weakref.WeakKeyDictionary[Claim, set[object]] = weakref.WeakKeyDictionary()
"""What was uncommitted when one of a job's app contexts ended, and has not been committed since."""
_begun_by_jobs: weakref.WeakSet[Any] = weakref.WeakSet()
"""The connections on which a job has begun a transaction."""


def watch(app: Flask) -> None:
    """Listen to all engines and sessions from now on, if the app has loaded SQLAlchemy."""
    if loaded.attribute("sqlalchemy", "Engine"):
        _listen_to_engines()
        if loaded.attribute("sqlalchemy.orm", "Session"):
            _listen_to_sessions()
        # Flask calls the last one first. This must come before any that closes a session.
        if current_claim.get() and app.teardown_appcontext_funcs[-1:] != [_before_teardown]:
            app.teardown_appcontext_funcs.append(_before_teardown)


def require_commit(claim: Claim) -> None:
    """Call this after the job's app context has ended, since the app's teardown may commit."""
    if _left_open.pop(claim, None):
        raise Fail(
            "The job returned with database writes that are not committed. Call "
            "db.session.commit() to keep them, or db.session.rollback() to discard them."
        )


def is_commit(statement: str) -> bool:
    return bool(_COMMITS.match(statement))


def has_writes() -> bool:
    return bool(transactions())


def has_writes_in(session: Any) -> bool:
    return not _transactions_of(session).isdisjoint(transactions())


def has_writes_beside(session: Any) -> bool:
    return not _transactions_of(session).issuperset(transactions())


def _transactions_of(session: Any) -> set[object]:
    if (transaction := session.get_transaction()) is None:
        return set()
    return {transaction, *(each.get_transaction() for each in connections_of(transaction))}


def transactions() -> list[object]:
    """Those that have written, or whose session holds changes, and that are not committed."""
    work = _work.get(g._get_current_object()) if _work and has_app_context() else None
    return [*_left_open_here(), *(work.uncommitted() if work else ())]


def _holds_changes(session: Any) -> bool:
    from flask_jobs.client.outbox import app_transaction  # Loads SQLAlchemy.

    is_changed = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    return bool(is_changed) or app_transaction.has_commit_hooks(session)


@functools.cache
def _listen_to_engines() -> None:
    from sqlalchemy import Engine, event

    event.listen(Engine, "begin", _on_begin)
    event.listen(Engine, "after_cursor_execute", _on_statement)
    event.listen(Engine, "savepoint", _on_savepoint)
    event.listen(Engine, "release_savepoint", functools.partial(_on_savepoint_end, is_kept=True))
    event.listen(Engine, "rollback_savepoint", functools.partial(_on_savepoint_end, is_kept=False))
    event.listen(Engine, "commit", _on_commit)


@functools.cache
def _listen_to_sessions() -> None:
    from sqlalchemy import event
    from sqlalchemy.orm import Session

    event.listen(Session, "after_transaction_create", _on_session_begin)
    event.listen(Session, "after_commit", _on_session_commit)
    event.listen(Session, "after_transaction_end", _on_session_end)


def _work_here() -> _Work | None:
    """None outside a job."""
    if not (current_claim.get() and has_app_context()):
        return None
    key = g._get_current_object()
    return _work.get(key) or _work.setdefault(key, _Work())


def _left_open_here() -> set[object]:
    claim = current_claim.get()
    return _left_open.get(claim, set()) if claim else set()


def _before_teardown(error: BaseException | None) -> None:
    if error is None and (claim := current_claim.get()) and (uncommitted := transactions()):
        _left_open.setdefault(claim, set()).update(uncommitted)


def _on_begin(connection: Any) -> None:
    if current_claim.get():
        _begun_by_jobs.add(connection)


def _on_statement(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
    if not ((work := _work_here()) and connection.in_transaction()):
        return
    if is_commit(statement):
        work.written.pop(connection.get_transaction(), None)
    elif _is_write(connection.dialect.name, cursor, statement) and _needs_commit(connection):
        work.write(connection.get_transaction())


def _is_write(dialect: str, cursor: Any, statement: str) -> bool:
    if _CHANGES_ROWS.match(statement):
        # SQLite counts the rows of a RETURNING only as they are fetched.
        return bool(cursor.rowcount or (dialect == "sqlite" and cursor.description))
    return dialect == "postgresql" and bool(_CHANGES_TABLES.match(statement))  # Others commit it.


def _needs_commit(connection: Any) -> bool:
    """A database in memory keeps nothing anyway, unless it stands in for the app's in a test."""
    matters = is_lasting(connection.engine) or connection.engine in engines_of(current_app)
    return matters and not is_autocommit(connection)


def _on_savepoint(connection: Any, *_: Any) -> None:
    if work := _work_here():
        work.begin_savepoint(connection.get_transaction())


def _on_savepoint_end(connection: Any, *_: Any, is_kept: bool) -> None:
    if work := _work_here():
        work.end_savepoint(connection.get_transaction(), is_kept=is_kept)


def _on_commit(connection: Any) -> None:
    _left_open_here().discard(connection.get_transaction())


def _on_session_begin(session: Any, transaction: Any) -> None:
    if work := _work_here():
        work.sessions.add(session)


def _on_session_end(session: Any, transaction: Any) -> None:
    """The session's ending counts, also where a test keeps a transaction open around it."""
    if transaction.parent is None and (work := _work_here()):
        for connection in connections_of(transaction):
            work.written.pop(connection.get_transaction(), None)


def _on_session_commit(session: Any) -> None:
    if (left_open := _left_open_here()) and not session.in_nested_transaction():
        left_open.discard(transaction := session.get_transaction())
        for connection in connections_of(transaction):  # Those of a test do not really commit.
            _on_commit(connection)
