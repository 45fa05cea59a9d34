"""What a host may choose about its worker."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from flask_jobs.model.runs import Outcome
from flask_jobs.model.settings import Mode


@dataclass(frozen=True, slots=True)
class WorkerOptions:
    kind: str
    """What operators see as driving it. See `WorkerRecord.kind`."""
    queues: Sequence[str] | None = None
    """None leaves it to `JOBS_QUEUES`."""
    own_queue: str | None = None
    """If given, it takes from its other queues only the runs that its jobs wait for."""
    threads: int | None = None
    """None leaves it to `JOBS_THREADS`."""
    label: str = ""
    """Appended to the worker's id."""
    start_id: str | None = None
    """Names the start of a server, if `application_start` should fire for it."""

    claim_for: float = math.inf
    """Seconds for which it claims, from its first chance. After that it finishes what it has."""
    only_run: str | None = None
    """The id of the one run that it may take, with those that it waits for. It fires no slots."""
    only_what_is_due: bool = False
    """Whether to ignore slots and delayed runs that come due after its first poll."""
    has_extra_permits: bool = True
    """Whether it goes beyond `threads`: for a schedule's run, and for `JOBS_ASYNC_RUNS`."""
    rescues: bool = True
    """Whether it takes back the runs of silent workers, and those left in an outbox."""

    should_stop: Callable[[], bool] = lambda: False
    """Asked at each iteration. Once it is true the worker only finishes what it has. To limit the
    time for that, call `Worker.stop`."""
    on_stopping: Callable[[], None] = lambda: None
    """Called once, on the worker's thread, when it stops claiming."""
    on_outcomes: Callable[[Iterable[Outcome]], None] = lambda outcomes: None
    """Called on the worker's thread with the attempts that have just ended."""
    on_mode: Callable[[Mode | None], None] = lambda mode: None
    """Called after each poll with the mode that an operator has switched to, if any."""
