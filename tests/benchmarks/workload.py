"""The job that every system runs, and the notes that it sends to the harness."""

import itertools
import time

notes = None
"""The pipe to the harness, in a process that has one."""

_numbers = itertools.count()


def perform(seconds, mark):
    """Only a process's first run and the marked ones are reported, so the rest cost nothing."""
    if (next(_numbers) == 0 or mark is not None) and notes:
        notes.send((mark, time.monotonic()))  # This clock is the same in every process.
    if seconds:
        time.sleep(seconds)


def note_slot(seconds_late):
    notes.send(seconds_late)
