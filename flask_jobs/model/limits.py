"""Every stated limit, each set well above real use."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

VALUE_BYTES = 1024 * 1024
"""Arguments, a result, `meta` or a checkpoint, once encoded."""

NESTING = 64
"""Containers inside containers in such a value."""

NAME_LENGTH = 200
"""The name of a job, schedule, run, queue, category, key or event."""

MESSAGES_PER_RUN = 10_000
"""Older messages give way to newer ones."""

MESSAGE_LENGTH = 8_000
ERROR_LENGTH = 2_000
TRACEBACK_LENGTH = 32_000

DEPENDENCIES = 10_000
"""Runs in one `after=`."""

BATCH_RUNS = 100_000
BATCH_BYTES = 64 * VALUE_BYTES
"""The calls of one `enqueue_many` or gather, and their arguments."""

BACKFILL_SLOTS = 10_000

STEPS = 20_000
"""Steps, waits and gathers of one run, and its unread notifications."""

CRASHES_BEFORE_ALONE = 2
CRASHES_BEFORE_FAILURE = 5
"""Crashes of its worker after which a run executes by itself, and after which it fails.

The first is also in the definition of the column `lane`.
"""

PLAIN_CALLS_COMPARED = 200
"""A `unique` call is compared with all other `unique` ones, and with its job's latest runs."""

PAGE_SIZE = 100_000
"""Rows that one `list` call returns."""

COUNT_CAP = 100_000
"""Where the counts that people are shown stop."""

THREADS = 1000
"""Threads that execute runs in one worker."""

ASYNC_RUNS = 10_000
"""Runs on the event loop of one worker."""

LATE_AFTER = 60.0
"""Seconds past its time at which a slot or run counts as late."""

CLOCK_CORRECTION = 3 * 3600
"""A clock that goes back by more than this was wrong. After a smaller step, schedules just wait."""


# Splits rows or calls into batches that are each quick to store, however large their values.

T = TypeVar("T")


def in_batches(
    items: Iterable[T], size_of: Callable[[T], int], *, count: int, size: int
) -> Iterator[list[T]]:
    """A batch ends once it has `count` items, or their sizes add up to more than `size`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if len(batch) == count or total > size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
