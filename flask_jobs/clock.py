"""The one clock of a process. The simulator replaces it, so call it as `clock.now()`.

Stored times come from the database's clock instead, which is `Transaction.now`.
"""

import time

monotonic = time.monotonic
"""Seconds since some moment, for measuring how long things take."""


def now() -> float:
    """Seconds since the epoch."""
    return time.time()


def sleep(seconds: float) -> None:
    time.sleep(seconds)  # Looked up each time, since gevent may replace it after this import.
