"""Refuses a SQLAlchemy session that async runs share.

All async runs are on one thread, so a `scoped_session` that goes by the thread gives them the same
session. One run could then commit or throw away what another has written. A session does not tell
how it is scoped, but its events tell who uses it.
"""

import functools
import weakref
from typing import TYPE_CHECKING

from flask_jobs import shared_loop
from flask_jobs.compat import loaded
from flask_jobs.execution.claim import Claim, current_claim, executing
from flask_jobs.log import logger
from flask_jobs.model.errors import Fail

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction

_SHARED = (
    "Async jobs or receivers have shared a SQLAlchemy session, so one could commit or discard "
    "another's writes. A scoped_session that goes by the thread does that. Give it a scopefunc "
    "that goes by the app context, open a session in the job, or make the job a plain def."
)

_owners: "weakref.WeakKeyDictionary[Session, Claim | None]" = weakref.WeakKeyDictionary()
"""The sessions that async code has used, each with its run. A receiver has no run."""
_refused: weakref.WeakSet[Claim] = weakref.WeakSet()
"""Runs that have shared a session. They may have lost writes, so they may commit no others."""


def watch() -> None:
    """Call this before a job's code runs on the loop."""
    if session_class := loaded.attribute("sqlalchemy.orm", "Session"):
        _listen_to_all(session_class)


def raise_if_refused(claim: Claim | None) -> None:
    if claim in _refused:
        raise Fail(_SHARED)


@functools.cache
def _listen_to_all(session_class: "type[Session]") -> None:
    from sqlalchemy import event

    event.listen(session_class, "after_transaction_create", _on_begin)


def _listen_to(session: "Session") -> None:
    """These events are frequent, so the sessions of requests and plain jobs go without them."""
    from sqlalchemy import event

    event.listen(session, "after_begin", _listen_to_connection)
    event.listen(session, "before_attach", _before_work)
    event.listen(session, "do_orm_execute", _before_statement)
    event.listen(session, "before_flush", _refuse_if_shared)
    event.listen(session, "before_commit", _refuse_if_shared)
    event.listen(session, "after_transaction_end", _on_discard)
    event.listen(session, "persistent_to_detached", _on_discard)


def _listen_to_connection(session: "Session", _: object, connection: "Connection") -> None:
    """A statement on `session.connection()` causes none of the session's own events."""
    from sqlalchemy import event

    event.listen(connection, "before_cursor_execute", lambda *_: _refuse_if_shared(session))


def _on_begin(session: "Session", transaction: "SessionTransaction") -> None:
    """Give the session to the run that begins a transaction in it, if it is free.

    On the loop a run keeps its session until it ends, because it may change the objects that it
    has loaded after any `await`. A thread of `asyncio.to_thread` is only borrowed, so there a run
    keeps the session for one transaction.
    """
    if transaction.parent is None and _is_async_code():
        if session not in _owners:
            _listen_to(session)
        if not (shared_loop.is_current() and _owners.get(session) in executing):
            _owners[session] = current_claim.get()
    if session in _owners:
        _refuse_if_shared(session)


def _before_statement(statement: "ORMExecuteState") -> None:
    _before_work(statement.session)


def _before_work(session: "Session", *_: object) -> None:
    """Roll back what a run that has ended left uncommitted, or this one would commit it."""
    owner = _owners[session]
    if owner and owner not in executing and _is_foreign(session) and session.in_transaction():
        session.rollback()
        session.begin()
    _refuse_if_shared(session)


def _refuse_if_shared(session: "Session", *_: object) -> None:
    claim = current_claim.get()
    if _is_foreign(session) and session.in_transaction():
        _refused.update(each for each in (claim, _owners[session]) if each)
        raise Fail(_SHARED)
    raise_if_refused(claim)


def _on_discard(session: "Session", *_: object) -> None:
    """No event comes before a rollback or a close, so the owner can only be told afterwards."""
    if not _is_foreign(session):
        return
    if owner := _owners[session]:
        _refused.add(owner)
    else:
        logger.error(_SHARED)


def _is_foreign(session: "Session") -> bool:
    """Whether the caller is async code that does not own the session."""
    return _is_async_code() and current_claim.get() is not _owners[session]


def _is_async_code() -> bool:
    """Whether the caller is on the loop, or in a call that an async job has passed to a thread."""
    claim = current_claim.get()
    return bool(claim and claim.job.is_async) or shared_loop.is_current()
