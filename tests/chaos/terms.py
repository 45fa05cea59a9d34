"""What the app under test is configured to promise. The checker holds it to these numbers."""

LEASE = 3.0
SHUTDOWN_TIMEOUT = 1.0
CONCURRENCY = 2
"""Runs of `limited` at a time, for each key."""
RATE = 10
"""Starts of `rated` in a second."""
MAX_WAIT = 2.0
"""Seconds for which work may stand still before health must say so."""
