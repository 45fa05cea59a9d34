"""Logs the slots that schedules skip: the first at once, and then a count each minute."""

import time
from collections.abc import Iterable

from flask_jobs.log import logger
from flask_jobs.model.runs import RunRecord

_REMIND_AFTER = 60.0


class SkippedSlots:
    def __init__(self) -> None:
        self._since_logged: dict[str | None, tuple[float, int]] = {}
        """For each schedule, when it was last logged, and the slots that it has skipped since."""

    def log(self, fired: Iterable[RunRecord]) -> None:
        now = time.monotonic()
        for run in (run for run in fired if run.is_skipped_slot):
            logged_at, count = self._since_logged.get(run.schedule, (now - 2 * _REMIND_AFTER, 0))
            if now - logged_at < _REMIND_AFTER:
                self._since_logged[run.schedule] = logged_at, count + 1
            else:
                self._since_logged[run.schedule] = now, 0
                slots = f"{count + 1:,} more slots" if count else "a slot"
                logger.warning("The schedule %r skipped %s. %s", run.schedule, slots, run.error)
