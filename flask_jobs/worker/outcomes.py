"""Stores the outcomes, progress and messages of attempts, through outages and lost commits."""

import logging
from collections.abc import Callable, Sequence

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.client.signals import RunSignal, signals_for
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.reports import REPORT_EVERY
from flask_jobs.lifecycle import attempts
from flask_jobs.log import logger
from flask_jobs.model.errors import DataRejected
from flask_jobs.model.runs import ClaimId, Ending, Outcome, Report, RunRecord, Stage
from flask_jobs.store import claims, runs
from flask_jobs.worker.pool import Pool
from flask_jobs.worker.signal_sender import SignalSender


class Batch:
    """All that some claims have to store at this moment."""

    def __init__(self, ended: Sequence[Claim], running: Sequence[Claim] = ()) -> None:
        self._begun = [claim for claim in running if claim.run.ahead and not claim.outcome]
        """Runs claimed ahead that have begun. Storing that makes a crash count against them."""
        self._reports: dict[Claim, Report] = {
            claim: report for claim in (*running, *ended) if (report := claim.pending_report())
        }
        self._checkpoints: list[RunRecord] = []
        """Those that an outage kept the job itself from storing."""
        self.outcomes: list[Outcome] = []
        self.changed: list[RunRecord] = []
        for claim in ended:
            run = self._reports[claim].run if claim in self._reports else claim.run
            if claim.checkpoint != run.checkpoint:
                self._checkpoints.append(run._replace(checkpoint=claim.checkpoint))
            outcome = claim.outcome
            assert outcome is not None
            self.outcomes.append(outcome if outcome.run is run else outcome._replace(run=run))

    def __bool__(self) -> bool:
        return bool(self.outcomes or self._reports or self._begun)

    def store(self, db: Transaction) -> None:
        if self._begun:
            claims.confirm_started(db, [claim.run for claim in self._begun])
        if self._reports:
            claims.save_reports(db, list(self._reports.values()))
        for run in self._checkpoints:
            claims.save_checkpoint(db, run)
        if self.outcomes:
            self.changed = attempts.store_outcomes(db, self.outcomes)

    def confirm(self) -> list[RunSignal]:
        """Note that `store` was committed. Returns the signals to send, such as `job_finished`."""
        for claim in self._begun:
            claim.run = claim.run._replace(ahead=False)
        found = [s for claim, report in self._reports.items() for s in claim.confirm_report(report)]
        return found + signals_for(self.changed)


class Outcomes:
    def __init__(self, client: Client, worker: str, pool: Pool, sender: SignalSender) -> None:
        self._client = client
        self._worker = worker
        self._pool = pool
        self._signals = sender
        self.unstored: list[Claim] = []
        """Claims whose attempts have ended. They stay here until their outcomes are stored."""
        self._reported_at = 0.0
        self._is_in_doubt = False
        """Whether the last transaction may have committed although it raised."""
        self._last_batch = Batch([])
        self._reconcile_until = 0.0

    def store(
        self, and_claim: Callable[[Transaction], list[RunRecord]] | None = None
    ) -> list[RunRecord]:
        """Store outcomes and reports. Returns what `and_claim` took in the same transaction."""
        if self._is_in_doubt:
            self._resolve_doubt()
        running = self._due_to_report()
        batch = Batch(self.unstored, running)
        if not (batch or and_claim):
            return []

        def work(db: Transaction) -> list[RunRecord]:
            batch.store(db)
            return and_claim(db) if and_claim else []

        self._is_in_doubt, self._last_batch = True, batch
        try:
            claimed = self._client.database.write(work)
        except DataRejected:
            if not batch:
                raise
            self._store_one_by_one(running)
            return []
        self.unstored = []
        self._signals.send(batch.confirm())
        _log(batch)
        self._is_in_doubt = False
        return claimed

    def look_for_unknown_claims(self) -> None:
        """For a lease from now. After an error, the worker may hold runs that it never got."""
        self._reconcile_until = clock.monotonic() + self._client.settings.lease.total_seconds()

    def read_held(self, db: Transaction) -> dict[ClaimId, bool] | None:
        """The claims that the database says this worker holds, or None if it can hold none."""
        if clock.monotonic() < self._reconcile_until:
            return claims.held_by(db, self._worker)
        if not self._pool.claims:
            return None
        known = [claim.run.id for claim in (*self._pool.claims, *self.unstored)]
        return claims.held_by(db, self._worker, known)

    def reconcile(self, held: dict[ClaimId, bool]) -> None:
        """Stop the attempts that were cancelled or lost, and hand back claims that are unknown."""
        known = {claim.run.claim_id: claim for claim in (*self._pool.claims, *self.unstored)}
        for claim_id, claim in known.items():
            if claim_id not in held:
                claim.stop(Ending.LOST)
            elif held[claim_id]:
                claim.stop(Ending.CANCELLED)
        if unknown := held.keys() - known.keys():  # A commit went through, and its answer was lost.
            self._client.database.write(_hand_back, unknown)

    def _due_to_report(self) -> list[Claim]:
        if clock.monotonic() - self._reported_at < REPORT_EVERY:
            return []
        self._reported_at = clock.monotonic()
        return [claim for claim in self._pool.claims if claim.started_at]

    def _resolve_doubt(self) -> None:
        database = self._client.database
        stored = database.read(attempts.already_stored, Batch(self.unstored).outcomes)
        ids = {run.id for run in stored}
        self.unstored = [claim for claim in self.unstored if claim.run.id not in ids]
        # Whoever has changed such a run since then sends the signals for that change.
        found = {(run.id, run.stage, run.finished_at) for run in stored}
        ours = [r for r in self._last_batch.changed if (r.id, r.stage, r.finished_at) in found]
        self._signals.send(signals_for(ours))
        self.reconcile(database.read(claims.held_by, self._worker))
        self._is_in_doubt = False
        self.look_for_unknown_claims()  # The commit may still be on its way to the server.

    def _store_one_by_one(self, running: list[Claim]) -> None:
        """The database rejected a batch for something in it, which must not cost the others."""
        for claim in [*running, *self.unstored]:
            has_ended = claim in self.unstored
            for give_up in (Claim.drop_reports, _drop_outcome, None):
                batch = self._last_batch = Batch([claim]) if has_ended else Batch([], [claim])
                try:
                    self._client.database.write(batch.store)
                except DataRejected as error:
                    if give_up is None:
                        raise
                    logger.error("What run %s wrote cannot be stored: %s", claim.run.id, error)
                    give_up(claim)
                else:
                    self._signals.send(batch.confirm())
                    break
            if has_ended:
                self.unstored.remove(claim)


def _log(batch: Batch) -> None:
    if logger.isEnabledFor(logging.INFO):
        for run in batch.changed:
            if run.stage == Stage.SUCCEEDED:
                logger.info("Run %s of %s succeeded.", run.id, run.job)
    stored = {run.id for run in batch.changed}
    for run in (outcome.run for outcome in batch.outcomes if outcome.run.id not in stored):
        text = "The outcome of %s (run %s) is dropped: this worker no longer holds the run."
        logger.warning(text, run.job, run.id)


def _drop_outcome(claim: Claim) -> None:
    claim.checkpoint = claim.run.checkpoint
    reason = "The jobs database refused its result or error. The log says why."
    claim.outcome = claim.conclude(Ending.FAILED, error=reason)


def _hand_back(db: Transaction, unknown: set[ClaimId]) -> None:
    found = runs.lock(db, [run_id for run_id, *_ in unknown])
    attempts.store_outcomes(
        db, [Outcome(r, Ending.UNSTARTED) for r in found if r.claim_id in unknown]
    )
