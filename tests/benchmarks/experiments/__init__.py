"""An experiment is a function that takes one `Sample` and returns its figures by name."""

import math


def percentiles(seconds):
    """In milliseconds, by nearest rank, so that each is a time that was really seen."""
    ordered = sorted(seconds)
    return {f"p{p}": 1000 * ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 99)}
