"""The chores that every worker shares: declarations, rescue, clock repair and pruning."""

import logging
import time
from collections.abc import Callable, Iterable

from flask_jobs.client.catalog import Catalog
from flask_jobs.client.client import Client
from flask_jobs.client.declaring import declare
from flask_jobs.client.positions import next_slot
from flask_jobs.engine import rescue
from flask_jobs.engine.attempt import log_outcome
from flask_jobs.engine.heartbeat import Heartbeat
from flask_jobs.engine.recording import Notice, notices_for
from flask_jobs.engine.trouble import LONGEST_PAUSE
from flask_jobs.model import limits
from flask_jobs.model.runs import Ending, Stage, to_datetime
from flask_jobs.store import changes, marks, pruning, schedules, tallies, usage, workers
from flask_jobs.store.transaction import Transaction

logger = logging.getLogger("flask_jobs")

_TIME_TO_RECONNECT = LONGEST_PAUSE + 0.5
_TIDY_EVERY = 60.0
_SCHEDULES_AT_A_TIME = 50


class Housekeeper:
    def __init__(
        self, client: Client, heartbeat: Heartbeat, post: Callable[[Iterable[Notice]], None]
    ) -> None:
        self._client = client
        self._heartbeat = heartbeat
        self._post = post
        self._declared_for: object = None
        self._tidied_at = float("-inf")
        self._tidied_after = 0
        self._pruner = Pruner()
        self.pause = heartbeat.interval
        """Seconds until the next round."""

    def declare(self) -> None:
        """Store this release's schedules, again whenever releases have come or gone."""
        database, catalog = self._client.database, self._client.catalog
        releases = {worker.release for worker in database.read(workers.live)}
        situation = (catalog, releases, self._heartbeat.absences)
        if situation != self._declared_for:
            is_unfinished = database.write(declare, catalog, is_worker=True)
            self._client.declared = catalog
            self._declared_for = None if is_unfinished else situation
            self._client.wake()

    def rescue(self) -> None:
        if not (silent := self._client.database.read(rescue.silent)):
            return
        if any(silent.values()) and self._heartbeat.is_newcomer:
            time.sleep(_TIME_TO_RECONNECT)
        self._rescue()

    def tidy(self, should_go_on: Callable[[], bool]) -> None:
        """Prune in short batches, for no longer than until the next round of chores."""
        database, catalog = self._client.database, self._client.catalog
        self.pause = self._heartbeat.interval
        if database.write(repair_after_clock_step, catalog):
            self._client.wake()
        absences = self._heartbeat.absences
        if time.monotonic() - self._tidied_at > _TIDY_EVERY or absences != self._tidied_after:
            database.write(_prune_the_rest, catalog)
            self._tidied_at, self._tidied_after = time.monotonic(), absences
        deadline = time.monotonic() + self._heartbeat.interval
        while (began := time.monotonic()) < deadline:
            if not (database.write(self._pruner.prune) and should_go_on()):
                return
            time.sleep(time.monotonic() - began)  # Leave others at least half of the time.
        self.pause = 0

    def _rescue(self) -> None:
        outcomes, changed = self._client.database.write(
            rescue.rescue, self._heartbeat.may_judge_others
        )
        for outcome in outcomes:
            if outcome.ending is not Ending.UNSTARTED:
                log_outcome(outcome)
        for run in changed:
            if run.stage == Stage.FAILED:
                logger.error("Run %s of %s has failed: %s", run.id, run.job, run.error)
        self._post(notices_for(changed))
        self._client.wake()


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
    future = db.now + limits.CLOCK_CORRECTION
    stranded = schedules.lock_moved_after(db, future, catalog.abilities, 1000)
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
    marks.prune(db)
    usage.prune(db)
    tallies.fold(db)
