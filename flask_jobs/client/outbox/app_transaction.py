"""The app's transaction that `session=` stands for, and what follows its commit.

A run is written in that transaction, at the call. The database alone then decides whether the run
exists, whatever the app goes on to do with its session.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from flask_jobs.compat.sqlalchemy import connections_of, is_autocommit
from flask_jobs.log import logger
from flask_jobs.model.errors import InvalidValue

# Calls functions once a SQLAlchemy session has committed, and forgets them if it rolls back.

_HOOKS_KEY = "flask_jobs.commit_hooks"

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
    if _HOOKS_KEY not in session.info:
        waiting = session.info[_HOOKS_KEY] = _Waiting()
        event.listen(session, "after_commit", waiting.on_commit)
        event.listen(session, "after_rollback", waiting.on_rollback)
        event.listen(session, "after_transaction_end", waiting.on_end)
    transaction = _innermost(session) or session.begin()
    session.info[_HOOKS_KEY].hooks.setdefault(transaction, []).append(hook)


def has_commit_hooks(session: Session) -> bool:
    """Whether runs or notifications are waiting for its commit."""
    return _HOOKS_KEY in session.info and any(session.info[_HOOKS_KEY].hooks.values())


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


# Finds the one database transaction that `session=` stands for, or refuses.

_KEY = "flask_jobs.app_transaction"
_NAME_IT = "Name the database by one of its models, as in session=(db.session, Order)."


class AppTransaction(NamedTuple):
    session: Session
    connection: sa.Connection

    def on_commit(self, hook: Hook) -> None:
        on_commit(self.session, hook)


def join(given: Any) -> AppTransaction:
    """`given` is a session, or a session and a model, table or engine that names the database."""
    session, is_named = session_of(given), _is_named(given)
    connection = _named_connection(session, given[1]) if is_named else _only_connection(session)
    check_engine("session", connection.engine)
    if is_autocommit(connection):
        raise InvalidValue(
            "session",
            "its database is in AUTOCOMMIT mode, so there is no commit for a run to go with. "
            "Flush your changes, and then make this call without session=.",
        )
    guard: _Guard = session.info.get(_KEY) or session.info.setdefault(_KEY, _Guard(session))
    guard.protect(session, connection, is_named=is_named)
    return AppTransaction(session, connection)


def check_engine(name: str, engine: object) -> None:
    """Refuse one through which a worker could not fetch the runs that a crash has left behind."""
    if not isinstance(engine, sa.Engine) or engine.dialect.is_async:
        raise InvalidValue(
            name,
            "runs need an engine from create_engine, whose driver is not async. With an async "
            "engine, commit first and then enqueue without session=.",
        )


def session_of(given: Any) -> Session:
    given = given[0] if _is_named(given) else given
    session = given() if isinstance(given, scoped_session) else given
    if not isinstance(session, Session):
        problem = f"{given!r} is not a synchronous SQLAlchemy session, such as db.session."
        raise InvalidValue("session", problem)
    return session


def engine_of(given: Any) -> sa.Engine:
    """That of the database which `given` names, or else of the default. This does not connect."""
    bind_arguments = _bind_arguments(given[1]) if _is_named(given) else {}
    return session_of(given).get_bind(**bind_arguments).engine


def _is_named(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2


def _named_connection(session: Session, name: Any) -> sa.Connection:
    return session.connection(bind_arguments=_bind_arguments(name))


def _bind_arguments(name: Any) -> dict[str, Any]:
    if isinstance(name, sa.Engine):
        return {"bind": name}
    if isinstance(name, sa.Table):
        return {"clause": name}
    if isinstance(name, type) and sa.inspect(name, raiseerr=False):
        return {"mapper": sa.inspect(name)}
    raise InvalidValue("session", f"{name!r} is not a model, table or engine. {_NAME_IT}")


def _only_connection(session: Session) -> sa.Connection:
    """That of the one database which the transaction uses, or of the default if it uses none."""
    for model in {type(row) for row in (*session.new, *session.dirty, *session.deleted)}:
        _named_connection(session, model)  # The next flush will use it.
    transaction = session.get_transaction()
    used = connections_of(transaction) if transaction else set()
    if len(used) > 1:
        _refuse_several_databases()
    try:  # Asked for again, because only then does a savepoint begin on it.
        return session.connection(bind_arguments={"bind": used.pop() if used else None})
    except sa.exc.UnboundExecutionError:
        raise InvalidValue("session", f"it has no default database. {_NAME_IT}") from None


def _refuse_several_databases() -> NoReturn:
    raise InvalidValue(
        "session",
        "its transaction uses several databases, which commit one by one, so it is not clear "
        f"which of them the run should go with. {_NAME_IT}",
    )


class _Guard:
    """Keeps true, until a session's transaction ends, what `join` has relied on."""

    def __init__(self, session: Session) -> None:
        self._joined: dict[sa.Connection, SessionTransaction | None] = {}
        """The connections that runs were written on, each with the transaction of that time."""
        self._confined: SessionTransaction | None = None
        """The transaction in which a call has named no database."""
        event.listen(session, "after_begin", self._on_another_database)

    def protect(self, session: Session, connection: sa.Connection, *, is_named: bool) -> None:
        transaction = session.get_transaction()
        if not is_named:
            self._confined = transaction
        self._joined = {known: its for known, its in self._joined.items() if its is transaction}
        if connection not in self._joined:
            self._joined[connection] = transaction
            if connection.dialect.name == "sqlite" and session.in_nested_transaction():
                _keep_savepoints_open(session, connection)

    def _on_another_database(
        self, session: Session, begun: SessionTransaction, connection: sa.Connection
    ) -> None:
        """A run that went with the only database must not outlive a failed commit of another."""

        def refuse(*_: Any) -> None:
            if session.get_transaction() is begun:
                _refuse_several_databases()

        if begun is self._confined:
            event.listen(connection, "before_cursor_execute", refuse)


def _keep_savepoints_open(session: Session, connection: sa.Connection) -> None:
    """Python's SQLite driver sends no BEGIN for a savepoint, and releasing that one then commits.

    RELEASE ends only the latest savepoint of a name. So a second of that name takes the release,
    and the first stays open until the session commits or rolls back.
    """
    open_now = set(_open_savepoints(session))

    def repeat_savepoint(connection: sa.Connection, name: str, _: object) -> None:
        if session.get_nested_transaction() in open_now:
            connection.dialect.do_savepoint(connection, name)

    event.listen(connection, "release_savepoint", repeat_savepoint)


def _open_savepoints(session: Session) -> Iterator[SessionTransaction]:
    transaction = session.get_nested_transaction()
    while transaction and transaction.parent:
        yield transaction
        transaction = transaction.parent
