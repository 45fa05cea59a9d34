"""Finds the runs of a job that its `concurrency` and `rate` let start."""

from collections import Counter
from collections.abc import Iterable

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Candidate
from flask_jobs.store import lanes, usage
from flask_jobs.store.transaction import Transaction

_WINDOW = 50
"""How far into a lane to look before going through it key by key."""
_KEYS_AT_A_TIME = 100


class Room:
    """How many more runs of one job may start, for each key. Exact only under the job's lock."""

    def __init__(self, db: Transaction, job: JobInfo) -> None:
        self._db = db
        self._job = job
        self._running = usage.running(db, job.names) if job.options.concurrency else Counter[str]()
        self._left: dict[str, int] = {}

    def of(self, keys: Iterable[str]) -> dict[str, int]:
        options = self._job.options
        if new := set(keys) - self._left.keys():
            started = usage.recent_starts(self._db, self._job.names, new) if options.rate else {}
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


def allowed(db: Transaction, job: JobInfo, job_lanes: list[str], wanted: int) -> list[Candidate]:
    """Lock the first runs of a limited job that may start now."""
    if not lock(db, job):
        return []
    room = Room(db, job)
    found: list[Candidate] = []
    for lane in job_lanes:
        front = lanes.front(db, lane, wanted + _WINDOW)
        found += front
        if len(front) == wanted + _WINDOW and len(room.fitting(front)) < wanted:
            found += _behind_full_keys(db, lane, room, wanted)
    return room.fitting(found)


def lock(db: Transaction, job: JobInfo) -> bool:
    """Counting and then claiming would race, so one worker at a time does so for a job."""
    return all(db.lock(f"job {name}", wait=False) for name in job.names)


def _behind_full_keys(db: Transaction, lane: str, room: Room, wanted: int) -> list[Candidate]:
    """The first runs of keys that have room, without walking past the runs of those that do not."""
    found = lanes.front(db, lane, wanted, key="") if room.of([""])[""] > 0 else []
    after = ""
    while keys := lanes.keys(db, lane, after, _KEYS_AT_A_TIME):
        left = room.of(keys)
        for key in keys:
            if left[key] > 0:
                found += lanes.front(db, lane, min(wanted, left[key]), key=key)
        if len(found) >= wanted or len(keys) < _KEYS_AT_A_TIME:
            break
        after = keys[-1]
    return found
