"""Takes back the runs of workers that have ended, or have fallen silent."""

from collections.abc import Callable, Collection

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.client.signals import signals_for
from flask_jobs.database import lock_files
from flask_jobs.database.transaction import Transaction
from flask_jobs.execution.failures import log_failures, log_outcome
from flask_jobs.lifecycle import attempts
from flask_jobs.log import LONGEST_BACKOFF
from flask_jobs.model.runs import Ending, Outcome, RunRecord
from flask_jobs.model.workers import Activity
from flask_jobs.store import claims, runs, workers
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.signal_sender import SignalSender

_TIME_TO_RECONNECT = LONGEST_BACKOFF + 0.5


class Rescuer:
    def __init__(self, client: Client, heartbeat: Heartbeat, sender: SignalSender) -> None:
        self._client = client
        self._heartbeat = heartbeat
        self._signals = sender
        self._of_other_databases: set[str] = set()
        """The digests of ended workers that are not in this database."""

    def rescue_ended(self) -> None:
        """Those on this machine. While none has ended, this leaves the database alone."""
        if not (files := lock_files.ended_workers(but=self._of_other_databases)):
            return
        database = self._client.database
        known = {lock_files.digest_of(w.id): w.id for w in database.read(workers.everyone)}
        self._of_other_databases |= files.keys() - known.keys()
        if ours := {known[digest]: file for digest, file in files.items() if digest in known}:
            self._log_and_signal(*database.write(rescue, lambda now: False, ours))
            for gone in ours.keys() - {worker.id for worker in database.read(workers.everyone)}:
                ours[gone].unlink(missing_ok=True)

    def rescue_silent(self) -> None:
        """Those whose lease has lapsed."""
        database = self._client.database
        if not (silent := database.read(_silent_workers)):
            return
        if any(silent.values()) and self._heartbeat.is_new:
            clock.sleep(_TIME_TO_RECONNECT)
        self._log_and_signal(*database.write(rescue, self._heartbeat.may_rescue_others))

    def _log_and_signal(self, outcomes: list[Outcome], changed: list[RunRecord]) -> None:
        for outcome in outcomes:
            if outcome.ending is not Ending.UNSTARTED:
                log_outcome(self._client, outcome)
        log_failures(self._client, changed)
        self._signals.send(signals_for(changed))
        self._client.wake()


def rescue(
    db: Transaction,
    trusts_silence: Callable[[float], bool] = lambda now: True,
    ended: Collection[str] = (),
) -> tuple[list[Outcome], list[RunRecord]]:
    """End the attempts of the `ended` workers and, if `trusts_silence(now)`, of silent ones.

    Returns their outcomes, and every run that changed.
    """
    silence_counts = trusts_silence(db.now)
    if not ((silence_counts or ended) and db.lock("rescue", wait=False)):
        return [], []
    running = [run for run in runs.running(db) if silence_counts or run.worker in ended]
    live, stopping = set(), set()
    for worker in workers.everyone(db):
        is_gone = worker.id in ended or (silence_counts and not worker.is_live(db.now))
        if not (is_gone and workers.remove_if_silent(db, worker)):
            live.add(worker.id)
        elif worker.activity == Activity.STOPPING:
            stopping.add(worker.id)
    outcomes = [_outcome(run, run.worker in stopping) for run in running if run.worker not in live]
    return outcomes, attempts.store_outcomes(db, outcomes) if outcomes else []


def _silent_workers(db: Transaction) -> dict[str, bool]:
    """The workers that have fallen silent, and whether each holds a run."""
    holders = claims.holders(db)  # Read first: a worker has its row before it has a claim.
    is_live = {worker.id: worker.is_live(db.now) for worker in workers.everyone(db)}
    return {worker: worker in holders for worker in {*holders, *is_live} if not is_live.get(worker)}


def _outcome(run: RunRecord, was_stopping: bool) -> Outcome:
    if run.ahead:
        return Outcome(run, Ending.UNSTARTED)
    if was_stopping:
        reason = f"Its worker, {run.worker}, was told to stop, and exited before the job did."
        return Outcome(run, Ending.INTERRUPTED, error=reason)
    if run.worker == claims.BEFORE_THE_RESTORE:
        return Outcome(run, Ending.LOST, error="A backup that was made while it ran was restored.")
    return Outcome(run, Ending.LOST, error=f"Its worker, {run.worker}, crashed or fell silent.")
