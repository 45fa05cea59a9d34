"""Refuses, on the event loop, a SQLAlchemy `scoped_session` that goes by the thread.

All async runs are on one thread, so it would give them the same session. One run could then commit
or throw away what another has written.
"""

import functools
import weakref
from typing import TYPE_CHECKING, Any

from flask_jobs import shared_loop
from flask_jobs.compat import heap, loaded
from flask_jobs.execution.claim import Claim, current_claim
from flask_jobs.model.errors import Fail

if TYPE_CHECKING:
    from sqlalchemy.orm import Session, SessionTransaction, scoped_session

_by_thread: "weakref.WeakSet[scoped_session[Any]]" = weakref.WeakSet()
_searched_for: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()
"""For each app's client, the names of the jobs that have used a session on the loop."""


def watch() -> None:
    """Call this before a job's code runs on the loop."""
    if session_class := loaded.attribute("sqlalchemy.orm", "Session"):
        _listen(session_class)


@functools.cache
def _listen(session_class: "type[Session]") -> None:
    from sqlalchemy import event

    event.listen(session_class, "after_transaction_create", _refuse_if_shared)


def _refuse_if_shared(session: "Session", transaction: "SessionTransaction") -> None:
    claim = current_claim.get()
    # An isolated job has its process's loop to itself.
    if not shared_loop.is_current() or (claim and claim.job.options.isolated):
        return
    _search_once_for_each_job(claim)
    if any(scoped.registry.has() and scoped() is session for scoped in _by_thread):
        transaction.close()  # So that the session's next use begins another, and is refused too.
        raise Fail(
            "Async jobs and receivers cannot use a scoped_session that goes by the thread, since "
            "they would all share one session. Give it a scopefunc that goes by the app context, "
            "open a session in the job, or make the job a plain def."
        )


def _search_once_for_each_job(claim: Claim | None) -> None:
    """A session does not know its scope. The search is slow, but a job may import another scope."""
    from sqlalchemy.orm import scoped_session
    from sqlalchemy.util import ThreadLocalRegistry

    owner, name = (claim.client, claim.job.name) if claim else (shared_loop.get(), "")
    if name not in (names := _searched_for.setdefault(owner, set())):
        names.add(name)
        for scoped in heap.instances_of(scoped_session):
            if isinstance(getattr(scoped, "registry", None), ThreadLocalRegistry):
                _by_thread.add(scoped)
