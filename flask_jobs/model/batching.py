"""Splits rows or calls into batches that are each quick to store, however large their values."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
