"""Logs the slots that schedules skip: the first at once, and then a count each minute."""

from collections import Counter
from collections.abc import Iterable

from flask_jobs.log import logger
from flask_jobs.model.runs import RunRecord
from flask_jobs.monitoring.formatting import plural

_REMIND_AFTER = 60.0


class SkippedSlots:
    def __init__(self) -> None:
        self._logged_at: dict[str | None, float] = {}
        """The schedules that have had a line in the last minute."""
        self._since_logged: Counter[str | None] = Counter()

    def log(self, fired: Iterable[RunRecord], now: float) -> None:
        """`now` is a reading of the monotonic clock."""
        for schedule, logged_at in list(self._logged_at.items()):
            if now - logged_at >= _REMIND_AFTER:
                self._remind(schedule, now)
        for run in (run for run in fired if run.is_skipped_slot):
            if run.schedule in self._logged_at:
                self._since_logged[run.schedule] += 1
            else:
                self._logged_at[run.schedule] = now
                logger.warning("The schedule %r skipped a slot. %s", run.schedule, run.error)

    def _remind(self, schedule: str | None, now: float) -> None:
        if count := self._since_logged.pop(schedule, 0):
            self._logged_at[schedule] = now
            logger.warning("The schedule %r skipped %s.", schedule, plural(count, "more slot"))
        else:
            del self._logged_at[schedule]
