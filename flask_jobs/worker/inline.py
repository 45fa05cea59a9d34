"""A worker's steps taken one at a time on the calling thread, for `job_tester`."""

import math
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from flask_jobs import clock, shared_loop, signals
from flask_jobs.client.after_commit import after_commit, send_run_signals
from flask_jobs.client.client import Client
from flask_jobs.client.signals import RunSignal
from flask_jobs.execution import thread
from flask_jobs.execution.claim import Claim
from flask_jobs.execution.log_capture import capture_logs
from flask_jobs.lifecycle import due_runs, fan_out_batches
from flask_jobs.model.runs import Ending, RunRecord
from flask_jobs.schedules import events
from flask_jobs.schedules.due_slots import DueSlots
from flask_jobs.schedules.sync import sync_schedules
from flask_jobs.store import runs
from flask_jobs.store.lanes import NextDue
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer
from flask_jobs.worker.outcomes import Batch


class InlineWorker:
    """Works every queue, for every host. An isolated job runs in this process, like any other."""

    def __init__(self, client: Client) -> None:
        capture_logs()
        self._client = client
        self._slots = DueSlots()
        self._claimer = Claimer(client, "inline", takes_all=True)
        self._synced: object = None
        self.last_claim: Claim | None = None
        """That of the last step, if it was an attempt."""

    def keep_to(self, jobs: Collection[str] | None) -> None:
        """From now on, fire only the schedules of these jobs. None means all.

        It also executes only these, and the jobs that they gather.
        """
        self._slots.only_jobs = jobs

    def poll(self) -> NextDue:
        client, catalog = self._client, self._client.catalog
        if self._synced is not catalog:
            client.database.write(sync_schedules, catalog, is_worker=True)
            self._synced = client.synced = catalog
            events.settle_held(client)
        return client.database.read(self._slots.next_due, catalog)

    def step(self) -> list[RunRecord] | None:
        """Do one thing that is due. Returns the runs that changed, or None if nothing was due."""
        client, database = self._client, self._client.database
        due, self.last_claim = self.poll(), None
        if due.next_slot is not None and due.next_slot <= due.now:
            fired = database.write(self._slots.fire, client.catalog)
            after_commit(client, fired.changed, fired.new)
            return fired.changed + fired.new
        if due.has_fan_outs:
            changed = database.write(fan_out_batches.work) or []
            after_commit(client, changed)
            return changed
        if due.next_change is not None and due.next_change <= due.now:
            expired = database.write(due_runs.expire_and_promote)
            after_commit(client, expired)
            return expired
        only = self._slots.only_jobs
        self._claimer.only_jobs = only and database.read(runs.with_jobs_gathered, only)
        while not (claimed := database.write(self._claimer.claim, Capacity(free=1))):
            if self._claimer.search_goes_on_at == math.inf:
                return None
            clock.sleep(max(0, self._claimer.search_goes_on_at - clock.monotonic()))

        claim = self.last_claim = Claim(client, claimed[0])
        send_run_signals(client, [RunSignal(signals.job_started, claim.run)])
        with _timeout_of(claim):
            # The test may be async.
            claim.outcome = shared_loop.outside_a_loop(thread.execute, claim)
        batch = Batch([claim])
        database.write(batch.store)
        send_run_signals(client, batch.confirm())
        return batch.changed


@contextmanager
def _timeout_of(claim: Claim) -> Iterator[None]:
    """A plain job notices its timeout at a `current_run` call. An `await` must be interrupted."""
    if not (claim.timeout and claim.job.is_async):
        yield
        return
    timer = threading.Timer(claim.timeout.total_seconds(), claim.stop, [Ending.TIMED_OUT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
