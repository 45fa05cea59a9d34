"""The upkeep that all workers share: schedules, rescue, clock repair and pruning."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from flask_jobs.client.client import Client
from flask_jobs.client.signals import signals_for
from flask_jobs.error_log import LONGEST_BACKOFF
from flask_jobs.execution.failures import log_outcome
from flask_jobs.model.limits import CLOCK_CORRECTION
from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage, to_datetime
from flask_jobs.model.workers import Activity
from flask_jobs.registry.catalog import Catalog
from flask_jobs.schedules import held_events
from flask_jobs.schedules.next_slot import next_slot
from flask_jobs.schedules.sync import sync_schedules
from flask_jobs.store import (
    changes,
    claims,
    key_values,
    limits,
    pruning,
    runs,
    schedules,
    stats,
    workers,
)
from flask_jobs.store.location import engines_of
from flask_jobs.store.transaction import Transaction
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.signal_sender import SignalSender

if TYPE_CHECKING:
    from flask_jobs.client.outbox import Sweeper

logger = logging.getLogger("flask_jobs")

_TIME_TO_RECONNECT = LONGEST_BACKOFF + 0.5
_TIDY_EVERY = 60.0
_SCHEDULES_AT_A_TIME = 50


class Maintenance:
    def __init__(self, client: Client, heartbeat: Heartbeat, sender: SignalSender) -> None:
        self._client = client
        self._heartbeat = heartbeat
        self._signals = sender
        self._synced_for: object = None
        self._tidied_at = float("-inf")
        self._tidied_after = 0
        self._pruner = Pruner()
        self._sweeper: Sweeper | None = None
        self.pause = heartbeat.interval
        """Seconds until the next round."""

    def sync_schedules(self) -> None:
        """Store this release's schedules, again whenever releases have come or gone."""
        database, catalog = self._client.database, self._client.catalog
        releases = {worker.release for worker in database.read(workers.live)}
        situation = (catalog, releases, self._heartbeat.absences)
        if situation != self._synced_for:
            is_unfinished = database.write(sync_schedules, catalog, is_worker=True)
            self._client.synced = catalog
            self._synced_for = None if is_unfinished else situation
            self._client.wake()

    def rescue(self) -> None:
        """Take back the runs of workers that have fallen silent."""
        database = self._client.database
        if not (silent := database.read(_silent_workers)):
            return
        if any(silent.values()) and self._heartbeat.is_new:
            time.sleep(_TIME_TO_RECONNECT)
        outcomes, changed = database.write(rescue, self._heartbeat.may_rescue_others)
        for outcome in outcomes:
            if outcome.ending is not Ending.UNSTARTED:
                log_outcome(outcome)
        for run in changed:
            if run.stage == Stage.FAILED:
                logger.error("Run %s of %s has failed: %s", run.id, run.job, run.error)
        self._signals.send(signals_for(changed))
        self._client.wake()

    def has_outboxes(self) -> bool:
        return bool(engines_of(self._client.app))

    def sweep_outboxes(self) -> None:
        """Move the runs that the app has committed, and that their own process could not move."""
        from flask_jobs.client import outbox  # Loads SQLAlchemy.

        self._sweeper = self._sweeper or outbox.Sweeper(self._client)
        self._sweeper.sweep_all()

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.close()

    def finish_migrations(self) -> None:
        if self._client.settings.auto_migrate:
            self._client.database.finish_migrations()

    def tidy(self, should_go_on: Callable[[], bool]) -> None:
        """Prune in short batches, for no longer than until the next round."""
        database, catalog = self._client.database, self._client.catalog
        self.pause = self._heartbeat.interval
        if database.write(repair_after_clock_step, catalog):
            self._client.wake()
        held_events.settle(self._client)
        absences = self._heartbeat.absences
        if time.monotonic() - self._tidied_at > _TIDY_EVERY or absences != self._tidied_after:
            database.write(_prune_the_rest, catalog)
            self._tidied_at, self._tidied_after = time.monotonic(), absences
        deadline = time.monotonic() + self._heartbeat.interval
        while (began := time.monotonic()) < deadline:
            if not database.write(self._pruner.prune):
                database.give_space_back()
                return
            if not should_go_on():
                return
            time.sleep(time.monotonic() - began)  # Leave others at least half of the time.
        self.pause = 0


class Pruner:
    def __init__(self) -> None:
        self._trimmed_up_to = ""

    def prune(self, db: Transaction) -> bool:
        """Prune one batch of history. True if there may be more."""
        untrimmed = schedules.lock_untrimmed(db, self._trimmed_up_to, _SCHEDULES_AT_A_TIME)
        trimmed, marked = [], 0
        for schedule in untrimmed:
            marked += pruning.expire_beyond(db, schedule.name, schedule.rule().keep_last)
            if marked >= pruning.BATCH:
                break
            trimmed.append(schedule.name)
        if trimmed:
            schedules.mark_trimmed(db, trimmed)
            self._trimmed_up_to = trimmed[-1]
        if has_reached_the_end := len(trimmed) == len(untrimmed) < _SCHEDULES_AT_A_TIME:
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
    if workers.forget_future(db, future) or stranded:
        changes.bring_back(db, future)
    if stranded:
        logger.warning(
            "The clock has gone back from %s. %d schedules go on from the present time.",
            f"{to_datetime(stranded[0].moved_at):%Y-%m-%d %H:%M} UTC",
            len(stranded),
        )
    return bool(stranded)


def _prune_the_rest(db: Transaction, catalog: Catalog) -> None:
    workers.touch_release(db, catalog.release.id)
    key_values.prune(db)
    limits.prune(db)
    stats.fold(db)


def _silent_workers(db: Transaction) -> dict[str, bool]:
    """The workers that have fallen silent, and whether each holds a run."""
    holders = claims.holders(db)  # Read first: a worker has its row before it has a claim.
    is_live = {worker.id: worker.is_live(db.now) for worker in workers.everyone(db)}
    return {worker: worker in holders for worker in {*holders, *is_live} if not is_live.get(worker)}


def rescue(
    db: Transaction, may_rescue: Callable[[float], bool] = lambda now: True
) -> tuple[list[Outcome], list[RunRecord]]:
    """Returns the attempts that were ended, and every run that changed."""
    if not (may_rescue(db.now) and db.lock("rescue", wait=False)):
        return [], []
    running = runs.running(db)
    live, stopping = set(), set()
    for worker in workers.everyone(db):
        if worker.is_live(db.now) or not workers.remove_if_silent(db, worker):
            live.add(worker.id)
        elif worker.activity == Activity.STOPPING:
            stopping.add(worker.id)
    outcomes = [_outcome(run, run.worker in stopping) for run in running if run.worker not in live]
    return outcomes, claims.store_outcomes(db, outcomes) if outcomes else []


def _outcome(run: RunRecord, was_stopping: bool) -> Outcome:
    if run.ahead:
        return Outcome(run, Ending.UNSTARTED)
    if was_stopping:
        reason = f"Its worker, {run.worker}, was told to stop, and exited before the job did."
        return Outcome(run, Ending.INTERRUPTED, error=reason)
    return Outcome(run, Ending.LOST, error=f"Its worker, {run.worker}, fell silent.")
