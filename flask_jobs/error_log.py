"""Logs a lasting fault once, not on every try."""

from flask_jobs import clock
from flask_jobs.log import logger
from flask_jobs.model.errors import JobsError

LONGEST_BACKOFF = 1.0
_REMIND_AFTER = 60.0


class ErrorLog:
    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._since: float | None = None
        self._logged_at = float("-inf")
        self._was_logged = False

    def report(self, error: BaseException | str) -> None:
        now = clock.monotonic()
        self._since = self._since or now
        if now - self._logged_at >= _REMIND_AFTER:
            self._logged_at, self._was_logged = now, True
            unexpected = None if isinstance(error, JobsError | str) else error
            logger.error("%s is held up: %s", self._activity, error, exc_info=unexpected)

    def clear(self) -> None:
        if self._since and self._was_logged:
            seconds = clock.monotonic() - self._since
            logger.warning("%s works again, after %.0f s.", self._activity, seconds)
        self._since, self._was_logged = None, False

    def backoff(self) -> float:
        """How long to wait before trying again: longer as the fault lasts."""
        lasted = clock.monotonic() - self._since if self._since else 0
        return min(0.05 + lasted / 2, LONGEST_BACKOFF)
