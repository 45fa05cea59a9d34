"""What can keep a queued run from starting."""

from enum import IntEnum, auto


class Obstacle(IntEnum):
    """In the order of the checks. The higher it is, the more of them the run has passed."""

    HELD = auto()
    NOT_DUE = auto()
    PAUSED = auto()

    # Between a run and one worker.
    NO_WORKER = auto()
    NO_JOB = auto()
    OTHER_PARAMETERS = auto()
    NOT_DECLARED = auto()
    OTHER_HOST = auto()
    OTHER_QUEUE = auto()

    # Between a run and other runs.
    SCHEDULE = auto()
    """Its schedule's runs go one at a time, and another is next."""
    ORDERED = auto()
    CONCURRENCY = auto()
    RATE = auto()
