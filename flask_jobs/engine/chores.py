"""The threads beside a running worker: its heartbeat, its housekeeping and its listener."""

import threading
import time
from collections.abc import Callable

from flask_jobs.engine.heartbeat import Heartbeat
from flask_jobs.engine.housekeeping import Housekeeper
from flask_jobs.engine.trouble import Trouble
from flask_jobs.model.errors import DatabaseError
from flask_jobs.store.database import Database

_LISTEN_AGAIN_AFTER = 2.0


class Chores:
    def __init__(self, heartbeat: Heartbeat, housekeeper: Housekeeper) -> None:
        self._ended = threading.Event()
        self._heartbeat = heartbeat
        self._housekeeper = housekeeper
        self._is_listening = False
        self.has_rescued = False
        """Whether the first look for silent workers is over."""
        # The heartbeat has a thread to itself, so that nothing slow can cost a worker its runs.
        self._threads = [self._start("heartbeat", self._beat)]
        try:
            self._threads.append(self._start("chores", self._keep_house))
        except RuntimeError:  # Out of threads. The worker tries again.
            self.end(patience=0.5)
            raise

    def listen(self, database: Database, wake: Callable[[], None]) -> None:
        """Pass on the database's hints from now on."""
        if not self._is_listening:
            self._is_listening = True
            self._start("listener", lambda: self._listen(database, wake))

    def end(self, patience: float) -> None:
        self._ended.set()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start(self, name: str, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name=f"jobs-{name}", daemon=True)
        thread.start()
        return thread

    def _beat(self) -> None:
        trouble, pause = Trouble("The jobs heartbeat"), self._heartbeat.interval
        while not self._ended.wait(pause):
            went_well = _boundary(trouble, self._heartbeat.beat)
            pause = self._heartbeat.interval if went_well else min(pause, trouble.pause())

    def _keep_house(self) -> None:
        trouble = Trouble("Housekeeping for jobs")
        housekeeper = self._housekeeper
        while True:
            _boundary(trouble, housekeeper.rescue)
            self.has_rescued = True
            _boundary(trouble, lambda: housekeeper.tidy(lambda: not self._ended.is_set()))
            if self._ended.wait(housekeeper.pause):
                return
            _boundary(trouble, housekeeper.declare)

    def _listen(self, database: Database, wake: Callable[[], None]) -> None:
        while not self._ended.is_set():
            try:
                database.listen(wake, self._ended)
                return
            except DatabaseError:  # The worker itself reports the outage.
                self._ended.wait(_LISTEN_AGAIN_AFTER)


def _boundary(trouble: Trouble, chore: Callable[[], None]) -> bool:
    try:
        chore()
    except Exception as error:  # noqa: BLE001  It is logged, and the chore comes round again.
        trouble.report(error)
        return False
    trouble.clear()
    return True
