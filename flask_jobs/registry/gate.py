"""The one answer to "may this run start, and if not, why".

`Obstacles.of` gives it for one run, to the health check and to "why is it waiting". A claim asks
the same parts in bulk: `Pauses` and `Eligibility` for each lane, and then the `Gate` of each job.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.run_limits import Limit
from flask_jobs.model.runs import Candidate, Lane, Obstacle, RunRecord, Stage
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Fleet
from flask_jobs.store import lanes, limits, pauses

_UNLIMITED = 2**31


class Barrier(NamedTuple):
    obstacle: Obstacle
    limit: Limit | None = None


class Gate:
    """What a job's limits, `ordered` and paused keys let start. No key counts as the key ""."""

    def __init__(self, db: Transaction, job: JobInfo, paused: Pauses) -> None:
        self.job = job
        self.owners: dict[str, tuple[str, str]] = {}
        """For an `ordered` job, the id and stage of the run that has begun with each key."""
        self._db = db
        self._limits = job.limits
        self._has_paused_keys = paused.has_keys
        self.running = {lim: limits.running(db, lim) for lim in self._limits if lim.concurrency}
        self._left: dict[str, dict[Barrier, int]] = {}
        """For each key, how many more runs each barrier lets start."""
        self._room: dict[str, int] = {}
        """The least of those."""
        self._left_in_all = self._count_limits([""], per_key=False)[""]
        self.room_in_all = min(self._left_in_all.values(), default=_UNLIMITED)
        """These two are the same for the limits that count all keys together."""

    @classmethod
    def lock(cls, db: Transaction, job: JobInfo, paused: Pauses) -> "Gate | None":
        """Counting and then claiming would race, so this is None while another has a lock."""
        counters = sorted(counter for limit in job.limits for counter in limit.counters)
        is_locked = all(db.lock(f"job {counter}", wait=False) for counter in counters)
        return cls(db, job, paused) if is_locked else None

    def barrier(self, run: Candidate | RunRecord, starting: int = 0) -> Barrier | None:
        """What keeps a ready run back, if so many others of its key start before it."""
        if (key := run.key or "") not in self._left:
            self._count([key])
        if key in self.owners and self.owners[key][0] != run.id:
            return Barrier(Obstacle.ORDERED)
        if starting < min(self._room[key], self.room_in_all):
            return None
        left = self._left[key] | self._left_in_all
        return next(barrier for barrier in left if left[barrier] <= starting)

    def room(self, keys: list[str]) -> dict[str, int]:
        """How many more runs may start, for these keys and those asked about before."""
        self._count(keys)
        return self._room

    def with_room(self, keys: list[str]) -> list[str]:
        room = self.room(keys)
        return [key for key in keys if room[key] > 0]

    def admit(self, candidates: list[Candidate], in_lanes: list[Lane]) -> list[Candidate]:
        """Those that may start together.

        For an `ordered` job, each is replaced by the run of its key that is next.
        """
        if not (self._limits or self._has_paused_keys):
            return candidates
        keys = self.with_room(list(dict.fromkeys(run.key or "" for run in candidates)))
        if self.job.options.ordered:
            candidates = self._next_of_each(keys, in_lanes)
        admitted, starting = [], Counter[str | None]()
        for run in candidates:
            if not self.barrier(run, starting[run.key]):
                starting[run.key] += 1
                admitted.append(run)
        return admitted[: max(0, self.room_in_all)]

    def _count(self, keys: Iterable[str]) -> None:
        if not (new := set(keys) - self._left.keys()):
            return
        has_pauses = self._has_paused_keys and any(new)
        paused = {p.key for p in pauses.of_job(self._db, self.job.names, new)} if has_pauses else ()
        if self.job.options.ordered:
            self.owners |= limits.key_owners(self._db, self.job, new)
        for key, left in self._count_limits(new, per_key=True).items():
            if key in self.owners and self.owners[key][1] != Stage.READY:
                left = {Barrier(Obstacle.ORDERED): 0} | left
            if key in paused:
                left = {Barrier(Obstacle.PAUSED): 0} | left
            self._left[key], self._room[key] = left, min(left.values(), default=_UNLIMITED)

    def _count_limits(self, keys: Collection[str], per_key: bool) -> dict[str, dict[Barrier, int]]:
        left: dict[str, dict[Barrier, int]] = {key: {} for key in keys}
        for limit in (limit for limit in self._limits if limit.per_key == per_key):
            if limit.concurrency:
                barrier, running = Barrier(Obstacle.CONCURRENCY, limit), self.running[limit]
                for key in keys:
                    left[key][barrier] = limit.concurrency - len(running.get(key, ()))
            if limit.rate:
                barrier = Barrier(Obstacle.RATE, limit)
                started = limits.recent_starts(self._db, limit, keys)
                for key in keys:
                    left[key][barrier] = limit.rate.count - started[key]
        return left

    def _next_of_each(self, keys: list[str], in_lanes: list[Lane]) -> list[Candidate]:
        """For each key, the run that owns it or, if none does, its first run."""
        ids = [
            self.owners[key][0] if key in self.owners else lanes.first_of(self._db, in_lanes, key)
            for key in keys
        ]
        found = lanes.among(self._db, list(filter(None, ids))) if ids else []
        return sorted(run for run in found if run.lane in (lane.lane for lane in in_lanes))


class Obstacles:
    """For the live workers together, as one transaction sees them."""

    def __init__(self, db: Transaction, catalog: Catalog) -> None:
        self.fleet = Fleet(db)
        self.paused = pauses.get(db)
        self._db = db
        self._catalog = catalog
        self._gates: dict[str, Gate] = {}

    def of(self, run: RunRecord) -> Obstacle | None:
        """The first that a queued run meets. With none, it waits for a worker with room."""
        if run.stage == Stage.BLOCKED:
            return Obstacle.HELD
        if run.stage == Stage.LATER and (run.is_waiting or run.run_at > self._db.now):
            return Obstacle.NOT_DUE
        if self.pause_of(run):
            return Obstacle.PAUSED
        if found := self.fleet.obstacle(run):
            return found
        if run.serial and lanes.ahead_of(self._db, run.id, 1):
            return Obstacle.SCHEDULE
        barrier = self.gate(run).barrier(run)
        return barrier.obstacle if barrier else None

    def pause_of(self, run: RunRecord) -> str | None:
        """That of its queue, job or key, in words."""
        names = self._catalog.names_of(run.job)
        if (whole := self.paused.holding(run.queue, names)) or not run.key:
            return whole
        return next((p.as_sentence() for p in pauses.of_job(self._db, names, [run.key])), None)

    def gate(self, run: RunRecord) -> Gate:
        """That of its job, as a worker has it that may take the run."""
        if run.job not in self._gates:
            taker = self.fleet.available[self.fleet.eligible(run)[0]]
            self._gates[run.job] = Gate(self._db, taker.jobs[run.job], self.paused)
        return self._gates[run.job]
