"""Finds the runs of a job that its `concurrency` and `rate` let start."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Candidate
from flask_jobs.store import lanes, usage
from flask_jobs.store.transaction import Transaction

_WINDOW = 50
"""How far into a lane to look before going through it key by key."""
_KEYS_AT_A_TIME = 100
_KEYS_COMPARED = 8
"""With more keys than this behind a full one, they take turns instead of going oldest first."""


class Room:
    """How many more runs of one job may start, for each key."""

    def __init__(self, db: Transaction, job: JobInfo) -> None:
        self._db = db
        self._job = job
        self._running = usage.running(db, job.names) if job.options.concurrency else Counter[str]()
        self._left: dict[str, int] = {}

    @classmethod
    def lock(cls, db: Transaction, job: JobInfo) -> "Room | None":
        """Counting and then claiming would race, so this is None while another worker is at it."""
        is_ours = all(db.lock(f"job {name}", wait=False) for name in job.names)
        return cls(db, job) if is_ours else None

    def of(self, keys: Iterable[str]) -> dict[str, int]:
        options = self._job.options
        if new := set(keys) - self._left.keys():
            started = usage.recent_starts(self._db, self._job, new) if options.rate else {}
            for key in new:
                self._left[key] = min(
                    options.concurrency - self._running[key] if options.concurrency else 2**31,
                    options.rate.count - started[key] if options.rate else 2**31,
                )
        return self._left

    def fitting(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """The first candidates of each key, as many as it has room for."""
        ordered = sorted(set(candidates))
        left = dict(self.of(candidate.key or "" for candidate in ordered))
        fitting = []
        for candidate in ordered:
            if left[key := candidate.key or ""] > 0:
                left[key] -= 1
                fitting.append(candidate)
        return fitting


class Limits:
    def __init__(self) -> None:
        self._last_key: dict[str, str] = {}

    def allowed(
        self, db: Transaction, job: JobInfo, job_lanes: list[str], wanted: int
    ) -> list[Candidate]:
        """Lock the first runs of a limited job that may start now."""
        if (room := Room.lock(db, job)) is None:
            return []
        found: list[Candidate] = []
        for lane in job_lanes:
            front = lanes.front(db, lane, wanted + _WINDOW)
            found += front
            if len(front) == wanted + _WINDOW and len(room.fitting(front)) < wanted:
                # Full keys are in the way. Go to the others directly, not past all their runs.
                keys = list(islice(self._open_keys(db, lane, room), max(wanted, _KEYS_COMPARED)))
                for key in [*keys, ""]:
                    if (left := room.of([key])[key]) > 0:
                        found += lanes.front(db, lane, min(wanted, left), key=key)
                self._last_key[lane] = keys[-1] if keys else ""
        return room.fitting(found)

    def _open_keys(self, db: Transaction, lane: str, room: Room) -> Iterator[str]:
        """Each key of the lane that has room, beginning after the last one that had its turn."""
        start = self._last_key.get(lane, "")
        yield from _open_keys_after(db, lane, room, start)
        if start:
            yield from takewhile(lambda key: key <= start, _open_keys_after(db, lane, room, ""))


def _open_keys_after(db: Transaction, lane: str, room: Room, after: str) -> Iterator[str]:
    while keys := lanes.keys(db, lane, after, _KEYS_AT_A_TIME):
        left = room.of(keys)
        yield from (key for key in keys if left[key] > 0)
        if len(keys) < _KEYS_AT_A_TIME:
            return
        after = keys[-1]
