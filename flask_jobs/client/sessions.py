"""Ties an enqueue to the transaction of a SQLAlchemy session."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from flask_jobs.model.errors import InvalidValue
from flask_jobs.store.database import Database

logger = logging.getLogger("flask_jobs")

_KEY = "flask_jobs"


@dataclass
class _Waiting:
    """Actions that wait for a commit, each under the transaction or savepoint that it is in."""

    actions: dict[SessionTransaction, list[Callable[[], None]]] = field(default_factory=dict)
    committed: SessionTransaction | None = None
    rolled_back: SessionTransaction | None = None

    def on_commit(self, session: Session) -> None:
        self.committed = _innermost(session)

    def on_rollback(self, session: Session) -> None:
        self.rolled_back = _innermost(session)

    def on_end(self, session: Session, transaction: SessionTransaction) -> None:
        actions = self.actions.pop(transaction, [])
        if transaction is not self.committed:
            if actions and transaction.parent is None and transaction is not self.rolled_back:
                logger.warning(
                    "A run was enqueued with session=, and the session was closed without a "
                    "commit, so the run does not exist. Enqueue first, and then commit."
                )
            return
        self.committed = None
        if transaction.parent is not None:  # A savepoint: its parent may yet roll back.
            self.actions.setdefault(transaction.parent, []).extend(actions)
            return
        errors = []
        for action in actions:
            try:
                action()
            except Exception as error:  # noqa: BLE001  One refused run must not lose the others.
                errors.append(error)
        if errors:
            errors[0].add_note("The session did commit, but a run that it enqueued was not stored.")
            raise errors[0]


def connection_to(database: Database, given: Any) -> Connection | None:
    """The session's connection, if that is to the jobs database."""
    session = _unwrap(given)
    try:
        engine = session.get_bind().engine
    except UnboundExecutionError:
        return None
    return session.connection() if database.is_at(engine.url) else None


def on_commit(given: Any, action: Callable[[], None]) -> None:
    """Call `action` after the outermost commit, unless the work so far is rolled back."""
    session = _unwrap(given)
    if _KEY not in session.info:
        waiting = session.info[_KEY] = _Waiting()
        event.listen(session, "after_commit", waiting.on_commit)
        event.listen(session, "after_rollback", waiting.on_rollback)
        event.listen(session, "after_transaction_end", waiting.on_end)
    transaction = _innermost(session) or session.begin()
    session.info[_KEY].actions.setdefault(transaction, []).append(action)


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _unwrap(given: Any) -> Session:
    session = given() if isinstance(given, scoped_session) else given
    if not isinstance(session, Session):
        raise InvalidValue("session", f"{given!r} is not a SQLAlchemy session, such as db.session.")
    return session
