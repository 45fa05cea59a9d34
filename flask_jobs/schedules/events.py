"""Events: runs whose maker need not know the job."""

import logging
import weakref
from collections.abc import Mapping
from typing import Any

from blinker import Signal
from flask import Flask, current_app, has_app_context

from flask_jobs import signals
from flask_jobs.client.client import Client, client_of, current_client
from flask_jobs.client.run import Run, after_commit
from flask_jobs.client.signals import send_signal
from flask_jobs.model import validators
from flask_jobs.model.schedules import APPLICATION_START
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.registry import Registry
from flask_jobs.schedules import firing
from flask_jobs.schedules.sync import ensure_synced
from flask_jobs.store import key_values, schedules
from flask_jobs.store.transaction import Transaction
from flask_jobs.timing import CatchUp

logger = logging.getLogger("flask_jobs")

_START_REMEMBERED = 5 * 365 * 86400
_NO_SENDER = object()


def emit(
    client: Client, event: str, data: Mapping[str, Any], sender: object = _NO_SENDER
) -> list[Run]:
    """Make a run for each enabled schedule that listens to `event`. A signal has a `sender`."""
    event = validators.parse_value("event", event, validators.name)
    ensure_synced(client)
    catalog = client.catalog

    def fire(db: Transaction) -> firing.Fired:
        fired = firing.Fired()
        listening = schedules.listening_to(db, event)
        for schedule in listening:
            rule = schedule.rule()
            if (job := catalog.find(db, rule.job)) is None:
                text = "The schedule %r made no run for %r: there is no job called %r."
                logger.error(text, schedule.name, event, rule.job)
                continue
            takes_sender = sender is not _NO_SENDER and job.parameters.names("sender")
            offered = {"sender": sender, **data} if takes_sender else data
            fired.new.append(firing.draft_for_event(schedule, rule, job, db.now, offered))
        schedules.mark_untrimmed(db, [schedule.name for schedule in listening])
        return firing.store(db, fired)

    fired = client.database.write(fire)
    after_commit(client, fired.ended, fired.new)
    send_signal(client.app, signals.event_emitted, event=event, data=dict(data))
    return [Run(client, run) for run in fired.new]


def start_application(db: Transaction, catalog: Catalog, start_id: str) -> firing.Fired:
    """Make the runs that go with a start of the server, if no other process of it has."""
    fired = firing.Fired()
    starting = [s for s in schedules.lock_on_start(db) if s.job in catalog.jobs]
    for schedule in starting:
        if not key_values.take(db, f"start {start_id} {schedule.name}", _START_REMEMBERED):
            continue
        rule, job = schedule.rule(), catalog.jobs[schedule.job]
        run = firing.draft(schedule, rule, job, db.now)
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
