"""The engine's steps taken one at a time on the calling thread, for tests."""

from flask_jobs import signals
from flask_jobs.client.client import Client
from flask_jobs.client.declaring import declare
from flask_jobs.client.notices import outside_a_loop
from flask_jobs.engine.attempt import Attempt
from flask_jobs.engine.claiming import Appetite, Claimer
from flask_jobs.engine.log_capture import capture_logs
from flask_jobs.engine.recording import Entry
from flask_jobs.engine.slots import Slots
from flask_jobs.model.runs import RunRecord
from flask_jobs.store import changes
from flask_jobs.store.outlook import Outlook


class InlineWorker:
    """Works every queue. An isolated job runs in this process, like any other."""

    def __init__(self, client: Client) -> None:
        capture_logs()
        self._client = client
        self._slots = Slots()
        self._claimer = Claimer("inline", None)
        self._declared: object = None

    def look(self) -> Outlook:
        client, catalog = self._client, self._client.catalog
        if self._declared is not catalog:
            client.database.write(declare, catalog, is_worker=True)
            self._declared = client.declared = catalog
        return client.database.read(self._slots.outlook, catalog)

    def step(self) -> list[RunRecord] | None:
        """Do one thing that is due. Returns the runs that changed, or None if nothing was due."""
        client, database = self._client, self._client.database
        seen = self.look()
        if seen.next_slot is not None and seen.next_slot <= seen.now:
            fired = database.write(self._slots.fire, client.catalog)
            fired.tell(client)
            return fired.ended + fired.new
        if seen.next_later is not None and seen.next_later <= seen.now:
            database.write(changes.promote, 10_000)
        if not (claimed := database.write(self._claimer.claim, client.catalog, Appetite(free=1))):
            return None
        attempt = Attempt(client, claimed[0])
        client.send(signals.job_started, attempt.run)
        attempt.outcome = outside_a_loop(attempt.execute)  # The test may be async.
        entry = Entry.of([attempt])
        database.write(entry.store)
        for signal, run, more in entry.committed():
            client.send(signal, run, **more)
        return entry.changed
