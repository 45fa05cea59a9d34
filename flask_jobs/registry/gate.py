"""The one answer to "may this run start, and if not, why".

`Obstacles.of` gives it for one run, to the health check and to "why is it waiting". A claim makes
the same checks in bulk: `lane_obstacle` for each lane, and then the `Gate` of each job.
"""

from collections import Counter
from collections.abc import Iterable

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.obstacles import Obstacle
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Candidate, Lane, RunRecord, Stage
from flask_jobs.registry.catalog import Catalog
from flask_jobs.registry.eligibility import Eligibility, Fleet
from flask_jobs.store import lanes, limits, pauses
from flask_jobs.store.transaction import Transaction

_UNLIMITED = 2**31


def lane_obstacle(
    lane: Lane | RunRecord, catalog: Catalog, paused: Pauses, takers: Eligibility | Fleet
) -> Obstacle | None:
    """What keeps one worker, or all, from every run like this one."""
    if paused.holding(lane.queue, catalog.names_of(lane.job)):
        return Obstacle.PAUSED
    return takers.obstacle(lane)


class Gate:
    """What `concurrency`, `rate` and `ordered` let start. A run without a key has the key ""."""

    def __init__(self, db: Transaction, job: JobInfo) -> None:
        self.job = job
        self.owners: dict[str, tuple[str, str]] = {}
        """For an `ordered` job, the id and stage of the run that has begun with each key."""
        self._db = db
        self._running = limits.running(db, job.names) if job.options.concurrency else Counter[str]()
        self._left: dict[str, dict[Obstacle, int]] = {}
        """For each key, how many more runs each limit lets start."""
        self._room: dict[str, int] = {}
        """The least of those."""

    @classmethod
    def lock(cls, db: Transaction, job: JobInfo) -> "Gate | None":
        """Counting and then claiming would race, so this is None while another has the lock."""
        names = job.names if job.options.limited else ()
        return cls(db, job) if all(db.lock(f"job {name}", wait=False) for name in names) else None

    def obstacle(self, run: Candidate | RunRecord, starting: int = 0) -> Obstacle | None:
        """What keeps a ready run back, if so many others of its key start before it."""
        if (key := run.key or "") not in self._left:
            self._count([key])
        if key in self.owners and self.owners[key][0] != run.id:
            return Obstacle.ORDERED
        if starting < self._room[key]:
            return None
        return next(limit for limit, left in self._left[key].items() if left <= starting)

    def room(self, keys: list[str]) -> dict[str, int]:
        """How many more runs may start, for these keys and those asked about before."""
        self._count(keys)
        return self._room

    def with_room(self, keys: list[str]) -> list[str]:
        room = self.room(keys)
        return [key for key in keys if room[key] > 0]

    def admit(self, candidates: list[Candidate], in_lanes: list[Lane]) -> list[Candidate]:
        """Those that may start together.

        For an `ordered` job, each is replaced by the run of its key whose turn it is.
        """
        if not self.job.options.limited:
            return candidates
        keys = self.with_room(list(dict.fromkeys(run.key or "" for run in candidates)))
        if self.job.options.ordered:
            candidates = self._in_turn(keys, in_lanes)
        admitted, starting = [], Counter[str | None]()
        for run in candidates:
            if not self.obstacle(run, starting[run.key]):
                starting[run.key] += 1
                admitted.append(run)
        return admitted

    def _count(self, keys: Iterable[str]) -> None:
        if not (new := set(keys) - self._left.keys()):
            return
        options = self.job.options
        started = limits.recent_starts(self._db, self.job, new) if options.rate else {}
        if options.ordered:
            self.owners |= limits.key_owners(self._db, self.job, new)
        for key in new:
            left = self._left[key] = {}
            if key in self.owners and self.owners[key][1] != Stage.READY:
                left[Obstacle.ORDERED] = 0
            if options.concurrency:
                left[Obstacle.CONCURRENCY] = options.concurrency - self._running[key]
            if options.rate:
                left[Obstacle.RATE] = options.rate.count - started[key]
            self._room[key] = min(left.values(), default=_UNLIMITED)

    def _in_turn(self, keys: list[str], in_lanes: list[Lane]) -> list[Candidate]:
        """For each key, the run that owns it or, if none does, its first run."""
        ids = [
            self.owners[key][0] if key in self.owners else lanes.first_of(self._db, in_lanes, key)
            for key in keys
        ]
        found = lanes.among(self._db, list(filter(None, ids)), even_alone=True) if ids else []
        return sorted(turn for turn in found if turn.lane in (lane.lane for lane in in_lanes))


class Obstacles:
    """For the live workers together, as one transaction sees them."""

    def __init__(self, db: Transaction, catalog: Catalog) -> None:
        self.fleet = Fleet(db)
        self.paused = pauses.get(db)
        self._db = db
        self._catalog = catalog
        self._gates: dict[str, Gate] = {}

    def of(self, run: RunRecord) -> Obstacle | None:
        """The first that a queued run meets. With none, it waits only for a free thread."""
        if run.stage == Stage.BLOCKED:
            return Obstacle.HELD
        if run.stage == Stage.LATER and (run.is_waiting or run.run_at > self._db.now):
            return Obstacle.NOT_DUE
        if found := self.of_lane(run):
            return found
        if run.serial and lanes.ahead_of(self._db, run.id, 1):
            return Obstacle.SCHEDULE
        return self.gate(run).obstacle(run)

    def of_lane(self, lane: Lane | RunRecord) -> Obstacle | None:
        return lane_obstacle(lane, self._catalog, self.paused, self.fleet)

    def gate(self, run: RunRecord) -> Gate:
        """That of its job, as a worker has it that may take the run."""
        if run.job not in self._gates:
            taker = self.fleet.available[self.fleet.eligible(run)[0]]
            self._gates[run.job] = Gate(self._db, taker.jobs[run.job])
        return self._gates[run.job]
