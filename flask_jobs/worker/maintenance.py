"""The upkeep that all workers share: schedules, outboxes, health, clock repair and pruning."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.database.location import engines_of
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import due_runs, pruning
from flask_jobs.log import logger
from flask_jobs.model.limits import CLOCK_CORRECTION
from flask_jobs.model.runs import to_datetime
from flask_jobs.monitoring.health import note_problems, read_status
from flask_jobs.registry.catalog import Catalog
from flask_jobs.schedules import events
from flask_jobs.schedules.next_slot import next_slot
from flask_jobs.schedules.sync import declarers_in_this_app, sync_schedules
from flask_jobs.signals import health_changed
from flask_jobs.store import key_values, limits, pauses, schedules, stats, workers
from flask_jobs.store.schedules import Declarer
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.signal_sender import AppSignal, SignalSender

if TYPE_CHECKING:
    from flask_jobs.client.outbox.moving import Sweeper


_TIDY_EVERY = 60.0
_SCHEDULES_AT_A_TIME = 50


class Maintenance:
    def __init__(self, client: Client, heartbeat: Heartbeat, sender: SignalSender) -> None:
        self._client = client
        self._heartbeat = heartbeat
        self._signals = sender
        self._synced_for: object = None
        self._declarers: set[Declarer] = set()
        self._tidied_at = float("-inf")
        self._tidied_after = 0
        self._pruner = Pruner()
        self._sweeper: Sweeper | None = None
        self.pause = heartbeat.interval
        """Seconds until the next round."""

    def sync_schedules(self) -> None:
        """Store this release's schedules, again whenever releases have come or gone.

        One that came and went between two rounds, as a tick does, shows only in the schedules
        that it took over or revived. One that is merely added may be for a coming release.
        """
        database, catalog = self._client.database, self._client.catalog
        releases, declarers = database.read(_live_releases_and_declarers)
        situation = (catalog, releases, self._heartbeat.absences)

        def sync(db: Transaction) -> tuple[object, set[Declarer]]:
            is_unfinished = sync_schedules(db, catalog, is_worker=True)
            return (None if is_unfinished else situation), declarers_in_this_app(db, catalog)

        has_lost_declarer = bool(self._declarers - declarers)
        if situation != self._synced_for or has_lost_declarer:
            self._synced_for, self._declarers = database.write(sync)
            self._client.wake()
        self._client.synced = catalog

    def send_health_changed(self) -> None:
        """Send the signal if the problems have changed. In each interval one worker checks."""
        client, interval = self._client, self._heartbeat.interval
        if not health_changed.receivers:
            return
        if client.database.write(key_values.take, "health", interval):
            problems = read_status(client).problems
            if client.database.write(note_problems, problems):
                self._signals.send([AppSignal(health_changed, {"problems": problems})])

    def settle_held_events(self) -> None:
        events.settle_held(self._client)

    def has_outboxes(self) -> bool:
        return bool(engines_of(self._client.app))

    def sweep_outboxes(self) -> None:
        """Move the runs that the app has committed, and that their own process could not move."""
        self._open_sweeper().sweep_all()

    def delete_stale_markers(self) -> None:
        self._open_sweeper().delete_stale_markers()

    def _open_sweeper(self) -> "Sweeper":
        from flask_jobs.client.outbox import moving  # Loads SQLAlchemy.

        self._sweeper = moving.Sweeper.of(self._client)
        return self._sweeper

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.close()

    def repair_clock(self) -> None:
        if self._client.database.write(repair_after_clock_step, self._client.catalog):
            self._client.wake()

    def prune_records(self) -> None:
        """All but runs, once a minute."""
        absences = self._heartbeat.absences
        if clock.monotonic() - self._tidied_at > _TIDY_EVERY or absences != self._tidied_after:
            self._client.database.write(_prune_the_rest, self._client.catalog)
            self._tidied_at, self._tidied_after = clock.monotonic(), absences

    def prune_runs(self, should_go_on: Callable[[], bool]) -> None:
        """In short batches, for no longer than until the next round."""
        database = self._client.database
        self.pause = self._heartbeat.interval
        deadline = clock.monotonic() + self._heartbeat.interval
        while (began := clock.monotonic()) < deadline:
            if not database.write(self._pruner.prune):
                database.give_space_back()
                return
            if not should_go_on():
                return
            clock.sleep(clock.monotonic() - began)  # Leave others at least half of the time.
        self.pause = 0


class Pruner:
    def __init__(self) -> None:
        self._trimmed_up_to = ""

    def prune(self, db: Transaction) -> bool:
        """Prune one batch of history. True if there may be more."""
        untrimmed = schedules.lock_untrimmed(db, self._trimmed_up_to, _SCHEDULES_AT_A_TIME)
        if untrimmed:
            schedules.note_last_successes(db, [schedule.name for schedule in untrimmed])
        trimmed, marked = [], 0
        for schedule in untrimmed:
            marked += pruning.expire_beyond(db, schedule.name, schedule.rule().keep_last)
            if marked >= pruning.BATCH:
                break
            trimmed.append(schedule.name)
        if trimmed:
            schedules.mark_trimmed(db, trimmed)
            self._trimmed_up_to = trimmed[-1]
        has_reached_the_end = len(trimmed) == len(untrimmed) < _SCHEDULES_AT_A_TIME
        if has_reached_the_end:
            self._trimmed_up_to = ""
        return pruning.delete_expired(db) or not has_reached_the_end


def repair_after_clock_step(db: Transaction, catalog: Catalog) -> bool:
    """Bring back schedules and delayed runs whose time was set by a clock that ran far ahead."""
    future = db.now + CLOCK_CORRECTION
    stranded = schedules.lock_moved_after(db, future, catalog.fireable, 1000)
    for schedule in stranded:
        rule = schedule.rule()
        next_at = schedule.next_at and next_slot(schedule, rule, catalog, db.now)
        anchor = schedule.anchor
        if rule.every and next_at:
            anchor = next_at
        repaired = schedule._replace(
            next_at=next_at, anchor=anchor, last_slot=None, moved_at=db.now
        )
        schedules.save(db, repaired)
    # No index finds such runs, so they are looked for only after another sign of the wrong clock.
    if workers.undo_clock_step(db, future) or stranded:
        due_runs.undo_clock_step(db, future)
    if stranded:
        logger.warning(
            "The clock has gone back from %s. %d schedules go on from the present time.",
            f"{to_datetime(stranded[0].moved_at):%Y-%m-%d %H:%M} UTC",
            len(stranded),
        )
    return bool(stranded)


def _live_releases_and_declarers(db: Transaction) -> tuple[set[str], set[Declarer]]:
    return {worker.release for worker in workers.live(db)}, schedules.declarers(db)


def _prune_the_rest(db: Transaction, catalog: Catalog) -> None:
    workers.touch_release(db, catalog.release.id)
    key_values.prune(db)
    limits.prune(db)
    pauses.prune(db)
    stats.fold(db)
