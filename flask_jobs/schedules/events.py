"""Turns an event, a signal or the app's start into a run for each schedule that listens."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from blinker import Signal
from flask import Flask, current_app, has_app_context

from flask_jobs import signals
from flask_jobs.client import tracing
from flask_jobs.client.client import Client, client_of, current_client
from flask_jobs.client.enqueuing import makes_echoes, meta_for, store_runs
from flask_jobs.client.run import Run
from flask_jobs.client.signals import send_signal
from flask_jobs.compat import loaded
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import changes, holds, joins, listeners
from flask_jobs.lifecycle.events import GiveUp, Skip
from flask_jobs.lifecycle.holds import Awaited
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.log import logger
from flask_jobs.model import limits
from flask_jobs.model.errors import DatabaseError, InvalidArguments
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.schedules import (
    APPLICATION_START,
    END_EVENTS,
    ScheduleRecord,
    draft,
    draft_for_event,
)
from flask_jobs.model.values import codec, validators
from flask_jobs.model.values.text import storable
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.registry import Registry
from flask_jobs.schedules import firing
from flask_jobs.schedules.sync import ensure_synced, sync_schedules
from flask_jobs.store import key_values, pauses, runs, schedules, workers
from flask_jobs.timing import CatchUp

_START_REMEMBERED = 5 * 365 * 86400
_NO_SENDER = object()
_END_SIGNALS = (
    signals.job_succeeded,
    signals.job_failed,
    signals.job_cancelled,
    signals.job_finished,
)


def emit(
    client: Client,
    event: str,
    data: Mapping[str, Any],
    sender: object = _NO_SENDER,
    *,
    session: Any = None,
) -> list[Run]:
    """Make a run for each schedule that listens to `event`. A signal has a `sender`."""
    event = validators.parse_value("event", event, validators.name)
    read = _way_to_read(client, session)
    with tracing.sending(client, event) as ids:
        listening, drafts = read(lambda db: _drafts(db, client.catalog, event, data, sender))
        # The app's hooks may use a database, so they are called between the transactions.
        hooks = client.catalog.enqueue_hooks
        metas = (meta_for(client, run.job, codec.decode(run.meta), hooks) for run in drafts)
        new = [run._replace(meta=meta) for run, meta in zip(drafts, metas, strict=True)]
        if makes_echoes.get():
            new = [run.with_options(is_echo=True) for run in new]
        unmarked = [listener.name for listener in listening if not listener.untrimmed]

        def make(db: Transaction) -> list[RunRecord]:
            if session is None:
                schedules.mark_untrimmed(db, unmarked)
            return new

        runs = store_runs(client, make, (), session)
        ids += [run.id for run in runs]

    def emitted() -> None:
        send_signal(client.app, signals.event_emitted, event=event, data=dict(data))

    if session is None:
        emitted()
        return runs
    from flask_jobs.client.outbox import app_transaction  # Loads SQLAlchemy.

    def committed() -> None:
        if unmarked:  # Not in the app's transaction, which would lock the schedules until it ends.
            with suppress(DatabaseError):  # The next event marks them.
                client.database.write_within(0.1, lambda db: schedules.mark_untrimmed(db, unmarked))
        emitted()

    app_transaction.join(session).on_commit(committed)
    return runs


def store_end_listeners(client: Client) -> None:
    """Before this process ends a run. No worker may have started yet, as in a test."""
    declarations = client.catalog.declarations.values()
    if any(d.fields.get("on") in END_EVENTS for d in declarations):
        ensure_synced(client)


def is_session(value: object) -> bool:
    """Whether it is meant as one. Taken for data, a wrong kind would not wait for the commit."""
    kinds = (
        *loaded.classes("sqlalchemy", "Connection", "Engine"),
        *loaded.classes("sqlalchemy.orm", "Session", "scoped_session", "sessionmaker"),
        *loaded.classes("sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"),
        *loaded.classes("flask_sqlalchemy", "SQLAlchemy"),
    )
    return isinstance(value[0] if isinstance(value, tuple) and value else value, kinds)


def _way_to_read(client: Client, session: Any) -> Callable[[Callable[[Transaction], Any]], Any]:
    """Store the declared listeners if need be, and return the way to read them."""
    database = client.database
    if session is not None and database.kind == "sqlite":
        from flask_jobs.client.outbox import app_transaction  # Loads SQLAlchemy.

        connection = app_transaction.join(session).connection
        if database.is_at(connection.engine.url):  # The session may hold the only write lock.
            within = partial(database.within, connection)
            if client.synced is not client.catalog:
                within(lambda db: sync_schedules(db, client.catalog, is_worker=False))
            return within
    ensure_synced(client)
    return database.read


def _drafts(
    db: Transaction, catalog: Catalog, event: str, data: Mapping[str, Any], sender: object
) -> tuple[list[ScheduleRecord], list[RunRecord]]:
    """The event's listeners, and the runs that they get."""
    listening = schedules.listening_to(db, [event])
    made = (_run_for(db, catalog, listener, data, sender) for listener in listening)
    return listening, [run for run in made if run]


def _run_for(
    db: Transaction,
    catalog: Catalog,
    listener: ScheduleRecord,
    data: Mapping[str, Any],
    sender: object,
) -> RunRecord | None:
    rule = listener.rule()
    is_listening = rule.enabled and not listener.retired
    if not (is_listening or keeps_events_for(db, catalog, listener)):
        return None
    if not rule.is_open_at(db.now):
        return None
    if (job := catalog.find(db, rule.job)) is None:
        text = "The schedule %r made no run for %r: there is no job called %r."
        logger.error(text, listener.name, rule.on, rule.job)
        return None
    takes_sender = sender is not _NO_SENDER and job.parameters.names("sender")
    kwargs = rule.kwargs | job.parameters.narrow(
        {"sender": sender, **data} if takes_sender else data
    )
    run = draft_for_event(listener, rule, job, db.now)
    try:
        run = run._replace(arguments=job.encode_call(rule.args, kwargs))
        job.parameters.check(job.name, rule.args, kwargs)
    except InvalidArguments as error:
        if is_listening and catalog.is_as_decorated(listener.name, rule):
            raise  # The app's own code disagrees with itself, which its tests should show.
        reason = storable(f"The event does not fit its listener: {error}", limits.ERROR_LENGTH)
        logger.error("Run %s of the schedule %r has failed. %s", run.id, listener.name, reason)
        return decide(run, GiveUp(reason), db.now)
    return listeners.held_if_need_be(db, listener, rule, job, run)


def start_application(db: Transaction, catalog: Catalog, start_id: str) -> firing.Fired:
    """Make the runs that go with a start of the server, if no other process of it has."""
    fired = firing.Fired()
    starting = [
        s
        for s in schedules.lock_on_start(db)
        if s.job in catalog.jobs and s.rule().is_open_at(db.now)
    ]
    for schedule in starting:
        if not key_values.take(db, f"start {start_id} {schedule.name}", _START_REMEMBERED):
            continue
        rule, job = schedule.rule(), catalog.jobs[schedule.job]
        run = draft(schedule, rule, job, db.now)
        overdue = -1 if schedule.next_at is None else db.now - schedule.next_at
        slot_runs_now = overdue >= 0 and (
            rule.catch_up != CatchUp.SKIP or overdue <= rule.grace.total_seconds()
        )
        if rule.on == APPLICATION_START:
            fired.new.append(run._replace(event=APPLICATION_START, serial=False))
        elif not slot_runs_now:
            firing.admit(db, rule, [run], fired)
    schedules.mark_untrimmed(db, [schedule.name for schedule in starting])
    return firing.store(db, fired)


class SignalBridge:
    """Turns blinker signals into events."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._events: weakref.WeakKeyDictionary[Signal, str] = weakref.WeakKeyDictionary()
        self._receivers: list[object] = []  # Signals hold their receivers weakly.

    def event_for(self, signal: Signal, job: str) -> str:
        """The name of the event that `signal` now raises. `job` names a nameless signal."""
        if signal in _END_SIGNALS:  # The transaction that ends a run makes the runs for these.
            return f"signal {getattr(signal, 'name', '')}"
        if signal not in self._events:
            event = f"signal {getattr(signal, 'name', f'of {job}')}"
            if event in self._events.values():
                event = f"{event} of {job}"
            self._events[signal] = event

            def receive(sender: object, /, **data: Any) -> None:
                if client := self._client_for(sender):
                    emit(client, event, data, sender)

            self._receivers.append(signal.connect(receive))
        return self._events[signal]

    def _client_for(self, sender: object) -> Client | None:
        """None if the signal is from another app in this process, which must not be disturbed."""
        registry = self._registry
        if isinstance(sender, Flask) and (client := client_of(registry, sender)):
            return client
        app = current_app if has_app_context() else sender
        if isinstance(app, Flask) and registry.apps:
            return client_of(registry, app)
        return current_client(registry)


# Events for a listener that is paused, or whose workers are away, are kept until it is back.

_HELD_BATCH = 1000


def keeps_events_for(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener that is not listening now gets its events later."""
    if listener.retired and not _is_away(db, catalog, listener):
        return False
    return not listeners.is_switched_off(listener, listener.rule())


def settle_held(client: Client) -> None:
    """Release the held runs of listeners that are back, and skip those of deleted ones.

    This goes by what is stored, so it also finds a run that was committed just after a resume.
    """
    database = client.database
    for name in database.read(lambda db: list(holds.listeners(db))):
        while (changed := database.write(_settle_batch, name)) is not None:
            client.wake()
            client.wake_celery({run.queue for run in changed})


def _settle_batch(db: Transaction, name: str) -> list[RunRecord] | None:
    listener = schedules.get(db, name)
    if listener and (listener.retired or not listener.rule().enabled):
        return None
    if not (found := holds.naming(db, [Awaited.LISTENER], [name], _HELD_BATCH)):
        return None
    held = runs.lock(db, [hold.run for hold in found])
    if listener is None:
        holds.remove(db, found)
        return changes.apply(db, [(run, Skip("Its schedule was deleted.")) for run in held])
    pauses.note_resumed(db, listener.job)
    return changes.apply(db, joins.release(db, found, keeps_run_at=True))


def _is_away(db: Transaction, catalog: Catalog, listener: ScheduleRecord) -> bool:
    """Whether a listener retired for lack of workers, not because it was removed."""
    if listener.name in catalog.declared and workers.newest_release(db) == listener.release:
        return True  # The newest release has it, and its workers may be yet to start.
    is_removed = listener.job in catalog.jobs and listener.name not in catalog.declared
    return not is_removed and listeners.is_away(db, listener)
