"""Moves runs from an outbox in the app's database to the jobs database, exactly once.

The process that committed them does so at once. If it cannot, or dies first, a worker does. Each
row leaves a receipt in the transaction that stores its runs, so a row that is read again, before it
has been deleted, makes no second run.
"""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from flask_jobs import clock
from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.database.location import engines_of, is_lasting, remember_engine
from flask_jobs.database.migrations import database_id
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, enqueuing
from flask_jobs.lifecycle.events import Cancel
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.log import logger
from flask_jobs.model import uniqueness
from flask_jobs.model.errors import JobsError, NotFound
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.steps import Notification
from flask_jobs.model.values.text import first_line
from flask_jobs.store import key_values, markers, outbox, runs, steps
from flask_jobs.store.app_tables import AppTable, engine_like, label_of
from flask_jobs.store.outbox import Entry

_COMMIT_WAITS = 2.0
"""Seconds that the app's `commit()` waits for a locked jobs database, before it leaves the rest."""
_ROWS_AT_A_TIME = 20
_MARKERS_AT_A_TIME = 500
_DAY = 86400
_RECEIPT_LASTS = 400 * _DAY
"""Seconds, while its outbox row may still exist. Once the row is deleted, it lasts one more day,
in case another process has read the row and not yet stored it."""

_deleted: weakref.WeakKeyDictionary[Client, deque[str]] = weakref.WeakKeyDictionary()
"""The receipts of rows that this process has deleted since it last moved one."""
_failed_at: weakref.WeakKeyDictionary[Client, float] = weakref.WeakKeyDictionary()


def move_committed(client: Client, engine: sa.Engine, jobs_database: str, ids: list[str]) -> bool:
    """Move rows that this thread has just committed. False if some are left to a worker."""
    # Right after a failure it hardly waits, or one commit would wait that long for each enqueue.
    has_just_failed = clock.monotonic() - _failed_at.get(client, -math.inf) < _COMMIT_WAITS
    try:
        for entry_id in ids:
            # Read back, because only the database knows whether the commit was the outermost.
            with engine.connect() as connection:
                entries = outbox.get(connection, jobs_database, entry_id)
            _move(client, engine, entries, within=0.01 if has_just_failed else _COMMIT_WAITS)
    except (JobsError, sa.exc.SQLAlchemyError) as error:
        _failed_at[client] = clock.monotonic()
        cause = first_line(error)
        logger.warning("A run was committed, and waits in the outbox for a worker: %s", cause)
        return False
    return True


def store_without_outbox(client: Client, entries: Sequence[Entry]) -> None:
    """For a test or a database in memory, where nothing has to survive a crash."""
    new = client.database.write(_store, entries, (), is_last_resort=True)
    after_commit(client, new=new)


class Sweeper:
    """A worker's look for rows that were left behind. Any of its threads may use it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.RLock()
        self._own_engines: weakref.WeakKeyDictionary[sa.Engine, sa.Engine]
        self._own_engines = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, client: Client) -> "Sweeper":
        """One for each process, since a fork must not use its parent's connections."""
        by_process: dict[int, Sweeper] = client.app.extensions.setdefault("jobs.sweepers", {})
        return by_process.get(os.getpid()) or by_process.setdefault(os.getpid(), cls(client))

    def sweep_all(self) -> None:
        """Move all that has been committed so far, or raise `JobsError`."""
        errors = []
        for engine in engines_with_outbox(self._client):
            try:
                self._visit(engine, outbox.TABLE, self._move_all)
            except JobsError as error:  # One that is down must not hold up the others.
                errors.append(error)
        if errors:
            raise errors[0]

    def delete_stale_markers(self) -> None:
        """Those of steps that have been deleted."""
        database = self._client.database
        for engine in engines_of(self._client.app):
            label = label_of(engine)
            while stale := database.read(steps.stale_markers, label, _MARKERS_AT_A_TIME):
                self._visit(engine, markers.TABLE, partial(markers.delete, stale))
                database.write(steps.forget_markers, label, stale)

    def close(self) -> None:
        for engine in list(self._own_engines.values()):
            engine.dispose()

    def _visit(
        self, app_engine: sa.Engine, table: AppTable, work: Callable[[sa.Engine], None]
    ) -> None:
        """Do the work, if this database has the table."""
        with self._lock:
            if app_engine not in self._own_engines:
                self._own_engines[app_engine] = engine_like(app_engine)
            engine = self._own_engines[app_engine]
            has_table = False
            try:
                if has_table := table.exists(engine):
                    work(engine)
            except sa.exc.SQLAlchemyError as error:
                table.forget(engine)
                # Any other may be a database that this host never needs, or reaches.
                if has_table or app_engine in _main_engines(self._client):
                    cause = first_line(error)
                    raise JobsError(f"Cannot use {label_of(engine)}: {cause}") from error

    def _move_all(self, engine: sa.Engine) -> None:
        while self._move_oldest(engine) == _ROWS_AT_A_TIME:
            pass

    def _move_oldest(self, engine: sa.Engine) -> int:
        jobs_database = self._client.database.read(database_id)
        with engine.connect() as connection:
            entries = outbox.oldest(connection, jobs_database, _ROWS_AT_A_TIME)
        _move(self._client, engine, entries, within=None)
        return len(entries)


def must_survive_a_crash(client: Client, engine: sa.Engine) -> bool:
    """Not in a test, or in memory. There we make no table in the app's database."""
    return is_lasting(engine) and not (client.app.testing or client.under_test)


def is_needed(client: Client, engine: sa.Engine) -> bool:
    """Whether the sessions of this engine enqueue through an outbox."""
    return must_survive_a_crash(client, engine) and not client.database.is_at(engine.url)


def look_after(client: Client, engine: sa.Engine) -> None:
    """Only this process can learn of an engine in this way, so a crash would leave rows behind."""
    if all(known.url != engine.url for known in engines_of(client.app)):
        logger.warning(
            "Workers do not know the database %s, so they would miss what a crash just after a "
            "commit leaves there. Call jobs.use_outbox(engine) where you make that engine.",
            label_of(engine),
        )
    remember_engine(client.app, engine)


def engines_with_outbox(client: Client) -> list[sa.Engine]:
    return [engine for engine in engines_of(client.app) if is_needed(client, engine)]


def create_tables(client: Client) -> None:
    for engine in _main_engines(client):
        if must_survive_a_crash(client, engine):
            markers.TABLE.create(engine)
        if is_needed(client, engine):
            outbox.TABLE.create(engine)


def _main_engines(client: Client) -> list[sa.Engine]:
    """That of the app's main database, and those of `use_outbox`."""
    return [*engines_of(client.app)[:1], *client.registry.engines]


def left_behind(client: Client, seconds: float) -> Iterator[tuple[str, int, int]]:
    """For each outbox: its database, its rows that are this old, and those for other databases."""
    ours = client.database.read(database_id)
    for engine in engines_with_outbox(client):
        with suppress(sa.exc.SQLAlchemyError):  # As in a sweep, the app may never use it.
            if outbox.TABLE.exists(engine):
                with engine.connect() as connection:
                    late, foreign = outbox.count(connection, ours, seconds)
                yield label_of(engine), late, foreign


def _move(client: Client, engine: sa.Engine, entries: list[Entry], *, within: float | None) -> None:
    """Store the rows' runs, and then delete the rows.

    `within` is the seconds that the app's commit may wait. A worker, the last resort, passes None.
    """
    if not entries:
        return
    deleted = _deleted.setdefault(client, deque())
    done: list[str] = []
    with suppress(IndexError):
        while True:
            done.append(deleted.popleft())
    new = client.database.write_within(
        within, lambda db: _store(db, entries, done, is_last_resort=within is None)
    )
    after_commit(client, new=new)
    with engine.begin() as connection:
        outbox.delete(connection, entries)
    deleted.extend(map(_receipt, entries))


def _store(
    db: Transaction, entries: Sequence[Entry], done: Sequence[str], *, is_last_resort: bool
) -> list[RunRecord]:
    """Returns the runs that are new. `done` are receipts that need not be kept for long."""
    new = []
    for entry in entries:
        if not key_values.take(db, _receipt(entry), _RECEIPT_LASTS):
            continue
        if entry.notification:
            _deliver(db, entry.notification, is_last_resort=is_last_resort)
        else:
            new += _store_entry(db, entry, is_last_resort=is_last_resort)
    if done:
        key_values.expire_in(db, done, _DAY)
    return new


def _store_entry(db: Transaction, entry: Entry, *, is_last_resort: bool) -> list[RunRecord]:
    """The app has committed, so a run that cannot wait as it should is stored as cancelled."""
    after = runs.with_stored_ids(db, entry.after)
    calls = [uniqueness.following(run, after) for run in entry.runs]
    try:
        stored = enqueuing.add(db, calls, after)
    except NotFound as error:
        if not is_last_resort:
            raise  # Its prerequisite may be in an older row, which a worker moves first.
        return _store_cancelled(db, entry.runs, str(error))
    new = []
    for given, run in zip(calls, stored, strict=True):
        if run.id == given.id:
            new.append(run)
        elif uniqueness.is_same_call(given, run):
            runs.note_merged(db, given.id, run)
        else:
            reason = f"Run {run.id} took the name {run.name!r} before this one was committed."
            new += _store_cancelled(db, [given], reason)
    return new


def _deliver(db: Transaction, notification: Notification, *, is_last_resort: bool) -> None:
    run_id = runs.stored_id(db, notification.run)
    if runs.lock(db, [run_id]):
        steps.add_notification(db, notification._replace(run=run_id))
        changes.wake(db, run_id)
    elif is_last_resort:
        logger.error(
            "The notification %r is dropped: there is no run %s.", notification.topic, run_id
        )
    else:
        raise NotFound(f"Run {run_id} is not in the jobs database.")  # It may be in an older row.


def _store_cancelled(db: Transaction, given: list[RunRecord], reason: str) -> list[RunRecord]:
    logger.error("Run %s of %s is cancelled. %s", given[0].id, given[0].job, reason)
    cancelled = [decide(run._replace(once=None), Cancel(reason), db.now) for run in given]
    enqueuing.insert(db, cancelled)
    enqueuing.record_endings(db, cancelled)
    return cancelled


def _receipt(entry: Entry) -> str:
    return f"outbox {entry.id}"
