"""What the app under test is configured to promise. The checker holds it to these numbers."""

LEASE = 3.0
SHUTDOWN_TIMEOUT = 1.0
CONCURRENCY = 2
"""Runs of `limited` at a time, for each key."""
RATE = 10
"""Starts of `rated` in a second."""


CHILDREN_AT_A_TIME = 10
"""Far fewer than usual, so that faults strike while a gather is still storing its children."""
