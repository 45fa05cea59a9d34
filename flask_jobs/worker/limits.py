"""How many runs of a job its `concurrency`, `rate` and `ordered` let start."""

from collections import Counter
from collections.abc import Iterable

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Candidate, Lane, Stage
from flask_jobs.store import lanes, limits
from flask_jobs.store.transaction import Transaction

_UNLIMITED = 2**31


class Vacancies:
    """For each key of one job, as of now. A run without a key has the key ""."""

    def __init__(self, db: Transaction, job: JobInfo) -> None:
        self._db = db
        self._job = job
        self._running = limits.running(db, job.names) if job.options.concurrency else Counter[str]()
        self._left: dict[str, int] = {}
        self._holders: dict[str, tuple[str, str]] = {}

    @classmethod
    def lock(cls, db: Transaction, job: JobInfo) -> "Vacancies | None":
        """Counting and then claiming would race, so this is None while another has the lock."""
        names = job.names if job.options.limited else ()
        return cls(db, job) if all(db.lock(f"job {name}", wait=False) for name in names) else None

    def of(self, keys: Iterable[str]) -> dict[str, int]:
        """How many more runs may start, for these keys and those asked about before."""
        options = self._job.options
        if new := set(keys) - self._left.keys():
            started = limits.recent_starts(self._db, self._job, new) if options.rate else {}
            for key in new:
                self._left[key] = min(
                    options.concurrency - self._running[key] if options.concurrency else _UNLIMITED,
                    options.rate.count - started[key] if options.rate else _UNLIMITED,
                )
            if options.ordered:
                held = limits.key_holders(self._db, self._job, new)
                self._holders |= held
                self._left |= {key: 0 for key, (_, stage) in held.items() if stage != Stage.READY}
        return self._left

    def with_room(self, keys: list[str]) -> list[str]:
        left = self.of(keys)
        return [key for key in keys if left[key] > 0]

    def fitting(self, candidates: list[Candidate], in_lanes: list[Lane]) -> list[Candidate]:
        """The first of each key, as many as it has room for.

        For an `ordered` job, each is replaced by the run of its key whose turn it is.
        """
        if not self._job.options.limited:
            return candidates
        left, fitting = dict(self.of(candidate.key or "" for candidate in candidates)), []
        for candidate in candidates:
            key = candidate.key or ""
            if left[key] > 0:
                left[key] -= 1
                fitting.append(candidate)
        if self._job.options.ordered and fitting:
            return self._in_turn(fitting, in_lanes)
        return fitting

    def _in_turn(self, candidates: list[Candidate], in_lanes: list[Lane]) -> list[Candidate]:
        """For each candidate's key, the run that holds it or, if none does, its first run."""
        ids = []
        for candidate in candidates:
            if holder := self._holders.get(candidate.key or ""):
                ids.append(holder[0])
            elif first := lanes.first_of(self._db, in_lanes, candidate.key):
                ids.append(first)
        found = lanes.among(self._db, ids, even_alone=True)
        return sorted(turn for turn in found if turn.lane in (lane.lane for lane in in_lanes))
