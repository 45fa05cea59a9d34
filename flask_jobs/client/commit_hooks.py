"""Calls functions once a SQLAlchemy session has committed, and forgets them if it rolls back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from flask_jobs.log import logger

_KEY = "flask_jobs.commit_hooks"

Hook = Callable[[], None]


@dataclass
class _Waiting:
    """Hooks that wait for a commit, each under the transaction or savepoint that it is in."""

    hooks: dict[SessionTransaction, list[Hook]] = field(default_factory=dict)
    committed: SessionTransaction | None = None
    rolled_back: SessionTransaction | None = None

    def on_commit(self, session: Session) -> None:
        self.committed = _innermost(session)

    def on_rollback(self, session: Session) -> None:
        self.rolled_back = _innermost(session)

    def on_end(self, session: Session, transaction: SessionTransaction) -> None:
        hooks = self.hooks.pop(transaction, [])
        if transaction is not self.committed:
            if hooks and transaction.parent is None and transaction is not self.rolled_back:
                logger.warning(
                    "A run was enqueued or notified with session=, and the session was closed "
                    "without a commit, so nothing was stored. Commit after that call."
                )
        elif outer := _innermost(session) if transaction.nested else None:
            self.hooks.setdefault(outer, []).extend(hooks)  # That may yet roll back.
        else:
            _call_all(hooks)


def on_commit(session: Session, hook: Hook) -> None:
    """Call it after the outermost commit, unless the work so far is rolled back."""
    if _KEY not in session.info:
        waiting = session.info[_KEY] = _Waiting()
        event.listen(session, "after_commit", waiting.on_commit)
        event.listen(session, "after_rollback", waiting.on_rollback)
        event.listen(session, "after_transaction_end", waiting.on_end)
    transaction = _innermost(session) or session.begin()
    session.info[_KEY].hooks.setdefault(transaction, []).append(hook)


def are_waiting(session: Session) -> bool:
    """Whether runs or notifications are waiting for its commit."""
    return _KEY in session.info and any(session.info[_KEY].hooks.values())


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _call_all(hooks: list[Hook]) -> None:
    errors = []
    for hook in hooks:
        try:
            hook()
        except Exception as error:  # noqa: BLE001  One that fails must not cost the others.
            errors.append(error)
    if errors:
        errors[0].add_note("The session did commit, but a run that it enqueued was not stored.")
        raise errors[0]
