"""Keeps the database and a worker's crew in agreement, through outages and lost commits."""

import logging
import time

from flask_jobs.client.client import Client
from flask_jobs.engine.attempt import Attempt
from flask_jobs.engine.claiming import Appetite, Claimer
from flask_jobs.engine.crew import Crew
from flask_jobs.engine.isolation import IsolatedAttempt
from flask_jobs.engine.notifier import Notifier
from flask_jobs.engine.recording import Entry, notices_for
from flask_jobs.model.errors import DatabaseError, DatabaseRefusal
from flask_jobs.model.runs import Ending, Outcome, RunRecord, Stage
from flask_jobs.store import claims, runs
from flask_jobs.store.transaction import Transaction

logger = logging.getLogger("flask_jobs")

REPORT_EVERY = 0.1
"""Seconds between writes of a running job's progress and messages."""


class Bookkeeper:
    def __init__(
        self, client: Client, worker: str, claimer: Claimer, crew: Crew, notifier: Notifier
    ) -> None:
        self._client = client
        self._worker = worker
        self._claimer = claimer
        self._crew = crew
        self._notifier = notifier
        self.unstored: list[Attempt] = []
        """Attempts that have ended. They stay here until their outcome is safely stored."""
        self._reported_at = 0.0
        self._clock_offset = 0.0
        self._in_doubt = False
        self._doubt_until = 0.0

    @property
    def wants_audit(self) -> bool:
        return bool(self._crew.active) or time.monotonic() < self._doubt_until

    def exchange(self, appetite: Appetite | None) -> tuple[list[RunRecord], list[RunRecord]]:
        """Store outcomes and reports, and claim, in one transaction. Returns (changed, claimed)."""
        if self._in_doubt:
            self._resolve_doubt()
        running = []
        if time.monotonic() - self._reported_at >= REPORT_EVERY:
            running = [attempt for attempt in self._crew.active if attempt.started]
            self._reported_at = time.monotonic()
        confirmed = [attempt for attempt in running if attempt.run.ahead and not attempt.outcome]
        entry = Entry.of(self.unstored, running)
        if not (entry or confirmed or appetite):
            return [], []

        def exchange(db: Transaction) -> list[RunRecord]:
            self._clock_offset = time.monotonic() - db.now
            if confirmed:
                claims.confirm_started(db, [attempt.run for attempt in confirmed])
            entry.store(db)
            return self._claimer.claim(db, self._client.catalog, appetite) if appetite else []

        try:
            claimed = self._client.database.write(exchange)
        except DatabaseRefusal:
            if not entry:
                raise
            self._in_doubt = True
            self._store_one_by_one(running)
            return [], []
        except DatabaseError:
            self._in_doubt = True
            raise
        self.unstored = []
        self._crew.take_on([self._attempt(run) for run in claimed])
        for attempt in confirmed:
            attempt.run = attempt.run._replace(ahead=False)
        self._notifier.post(entry.committed())
        if logger.isEnabledFor(logging.INFO):
            for run in entry.changed:
                if run.stage == Stage.SUCCEEDED:
                    logger.info("Run %s of %s succeeded.", run.id, run.job)
        if len(entry.changed) < len(entry.outcomes):
            self._report_unheld(entry)
        return entry.changed, claimed

    def audit(self, held: dict[tuple[str, int], bool]) -> None:
        """Compare the claims that the database says this worker holds with those it knows of."""
        known = {(a.run.id, a.run.claims): a for a in (*self._crew.active, *self.unstored)}
        for claim, attempt in known.items():
            if claim not in held:
                attempt.stop(Ending.LOST)
            elif held[claim]:
                attempt.stop(Ending.CANCELLED)
        if unknown := held.keys() - known.keys():  # A commit went through, and its answer was lost.
            self._client.database.write(_hand_back, unknown)

    def _attempt(self, run: RunRecord) -> Attempt:
        is_isolated = self._client.catalog.jobs[run.job].options.isolated
        attempt = (IsolatedAttempt if is_isolated else Attempt)(self._client, run)
        if run.slot is not None:
            attempt.not_before = run.slot + self._clock_offset
        return attempt

    def _resolve_doubt(self) -> None:
        """Find out what became of a transaction that may or may not have committed."""
        outcomes = Entry.of(self.unstored).outcomes
        stored = self._client.database.read(claims.already_settled, outcomes)
        ids = {run.id for run in stored}
        self.unstored = [attempt for attempt in self.unstored if attempt.run.id not in ids]
        self._notifier.post(notices_for(stored))
        self.audit(self._client.database.read(claims.held_by, self._worker))
        self._in_doubt = False
        self._doubt_until = time.monotonic() + self._client.settings.lease.total_seconds()

    def _store_one_by_one(self, running: list[Attempt]) -> None:
        """The database refused a batch for something in it, which must not cost the others."""
        for attempt in [*running, *self.unstored]:
            has_ended = attempt in self.unstored
            for mend in (attempt.drop_reports, lambda: _replace_outcome(attempt), None):  # noqa: B023
                entry = Entry.of([attempt]) if has_ended else Entry.of([], [attempt])
                try:
                    self._client.database.write(entry.store)
                except DatabaseRefusal as error:
                    if mend is None:
                        raise
                    logger.error("What run %s wrote cannot be stored: %s", attempt.run.id, error)
                    mend()
                else:
                    self._notifier.post(entry.committed())
                    break
            if has_ended:
                self.unstored.remove(attempt)

    def _report_unheld(self, entry: Entry) -> None:
        stored = {run.id for run in entry.changed}
        for run, *_ in entry.outcomes:
            if run.id not in stored:
                logger.warning(
                    "The outcome of %s (run %s) is dropped: this worker no longer holds the run.",
                    *(run.job, run.id),
                )


def _replace_outcome(attempt: Attempt) -> None:
    attempt.checkpoint = attempt.run.checkpoint
    reason = "The jobs database refused its result or error. The log says why."
    attempt.outcome = attempt.conclude(Ending.FAILED, error=reason)


def _hand_back(db: Transaction, unknown: set[tuple[str, int]]) -> None:
    found = runs.lock(db, [run_id for run_id, _ in unknown])
    claims.settle(db, [Outcome(r, Ending.UNSTARTED) for r in found if (r.id, r.claims) in unknown])
