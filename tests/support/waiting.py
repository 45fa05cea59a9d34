"""Wait on a condition with a deadline."""

import time


def wait_until(condition, timeout=30, what=""):
    """Return the first truthy value of `condition()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(0.02)
    return value
