"""Calls functions when a SQLAlchemy session commits, and forgets them when it rolls back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, event, inspect
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from flask_jobs.log import logger
from flask_jobs.model.errors import InvalidValue

_KEY = "flask_jobs"


class _Action(NamedTuple):
    call: Callable[[], None]
    is_before: bool


@dataclass
class _Waiting:
    """Actions that wait for a commit, each under the transaction or savepoint that it is in."""

    actions: dict[SessionTransaction, list[_Action]] = field(default_factory=dict)
    committed: SessionTransaction | None = None
    rolled_back: SessionTransaction | None = None

    def before_commit(self, session: Session) -> None:
        if session.in_nested_transaction() or not (transaction := session.get_transaction()):
            return
        for action in self.actions.get(transaction, []):
            if action.is_before:
                session.flush()  # With autocommit, a run must not be ahead of its data.
                action.call()

    def on_commit(self, session: Session) -> None:
        self.committed = _innermost(session)

    def on_rollback(self, session: Session) -> None:
        self.rolled_back = _innermost(session)

    def on_end(self, session: Session, transaction: SessionTransaction) -> None:
        actions = self.actions.pop(transaction, [])
        if transaction is not self.committed:
            if actions and transaction.parent is None and transaction is not self.rolled_back:
                logger.warning(
                    "A run was enqueued or notified with session=, and the session was closed "
                    "without a commit, so nothing was stored. Commit after that call."
                )
            return
        self.committed = None
        if transaction.parent is not None:  # A savepoint: its parent may yet roll back.
            self.actions.setdefault(transaction.parent, []).extend(actions)
            return
        errors = []
        for action in actions:
            try:
                if not action.is_before:
                    action.call()
            except Exception as error:  # noqa: BLE001  One that fails must not cost the others.
                errors.append(error)
        if errors:
            errors[0].add_note("The session did commit, but a run that it enqueued was not stored.")
            raise errors[0]


def before_commit(given: Any, call: Callable[[], None]) -> None:
    """Call it just before the outermost commit, unless the work so far is rolled back."""
    _add(unwrap(given), _Action(call, is_before=True))


def on_commit(given: Any, call: Callable[[], None]) -> None:
    """Call it after the outermost commit, unless the work so far is rolled back."""
    _add(unwrap(given), _Action(call, is_before=False))


def has_actions(session: Session) -> bool:
    """Whether runs or notifications are waiting for its commit."""
    return _KEY in session.info and any(session.info[_KEY].actions.values())


def unwrap(given: Any) -> Session:
    session = given() if isinstance(given, scoped_session) else given
    if not isinstance(session, Session):
        raise InvalidValue("session", f"{given!r} is not a SQLAlchemy session, such as db.session.")
    return session


def _add(session: Session, action: _Action) -> None:
    if _KEY not in session.info:
        waiting = session.info[_KEY] = _Waiting()
        event.listen(session, "before_commit", waiting.before_commit)
        event.listen(session, "after_commit", waiting.on_commit)
        event.listen(session, "after_rollback", waiting.on_rollback)
        event.listen(session, "after_transaction_end", waiting.on_end)
    transaction = _innermost(session) or session.begin()
    session.info[_KEY].actions.setdefault(transaction, []).append(action)


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def connection_of(given: Any) -> Connection:
    """The session's connection. With several databases, one that it is changing a row in."""
    session = unwrap(given)
    changed = [inspect(row) for row in (*session.new, *session.dirty)]
    if transaction := session.get_transaction():  # Only it knows what has been flushed.
        changed += [*transaction._new, *transaction._dirty]
    binds = [session.get_bind(mapper) for mapper in dict.fromkeys(s.mapper for s in changed)]
    with suppress(UnboundExecutionError):
        if not binds or session.get_bind() in binds:
            return session.connection()
    if not binds:
        raise InvalidValue("session", "it has no default database, and has changed no row yet.")
    return session.connection(bind_arguments={"bind": binds[0]})


def can_roll_back(session: Session, connection: Connection) -> bool:
    """Python's SQLite driver sends no BEGIN for a savepoint, whose release may therefore commit."""
    in_sqlite_savepoint = connection.dialect.name == "sqlite" and session.in_nested_transaction()
    return not (in_sqlite_savepoint or connection._is_autocommit_isolation())
