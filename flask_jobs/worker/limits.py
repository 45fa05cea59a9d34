"""Finds the runs of a job that its `concurrency`, `rate` and `ordered` let start."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import Candidate, Lane, Stage
from flask_jobs.store import lanes, limits
from flask_jobs.store.transaction import Transaction

_WINDOW = 30
"""How far into a lane to look before going through it key by key."""
_KEYS_COMPARED = 8
"""With more keys than this behind a full one, they take turns instead of going oldest first."""


class Vacancies:
    """How many more runs of one job may start, for each key."""

    def __init__(self, db: Transaction, job: JobInfo, its_lanes: list[Lane]) -> None:
        self._db = db
        self._lanes = its_lanes
        self._job = job
        self._running = limits.running(db, job.names) if job.options.concurrency else Counter[str]()
        self._left: dict[str, int] = {}
        self._holders: dict[str, tuple[str, str]] = {}

    @classmethod
    def lock(cls, db: Transaction, job: JobInfo, its_lanes: list[Lane]) -> "Vacancies | None":
        """Counting and then claiming would race, so this is None while another worker is at it."""
        is_ours = all(db.lock(f"job {name}", wait=False) for name in job.names)
        return cls(db, job, its_lanes) if is_ours else None

    def of(self, keys: Iterable[str]) -> dict[str, int]:
        options = self._job.options
        if new := set(keys) - self._left.keys():
            started = limits.recent_starts(self._db, self._job, new) if options.rate else {}
            for key in new:
                self._left[key] = min(
                    options.concurrency - self._running[key] if options.concurrency else 2**31,
                    options.rate.count - started[key] if options.rate else 2**31,
                )
            if options.ordered:
                self._holders |= (held := limits.key_holders(self._db, self._job, new))
                self._left |= {key: 0 for key, (_, stage) in held.items() if stage != Stage.READY}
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

    def startable(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Like `fitting`, but for an `ordered` job, the run whose turn it is in each such key."""
        fitting = self.fitting(candidates)
        if not (self._job.options.ordered and fitting):
            return fitting
        turns = [
            self._holders[key or ""][0]
            if (key or "") in self._holders
            else lanes.first_of(self._db, self._lanes, key)
            for key in (candidate.key for candidate in fitting)
        ]
        found = lanes.among(self._db, list(filter(None, turns)), even_alone=True)
        return [turn for turn in found if turn.lane in (lane.lane for lane in self._lanes)]


class Limiter:
    def __init__(self) -> None:
        self._last_key: dict[str, str] = {}
        self._stuck_at: dict[str, str] = {}
        """The first run of a lane, when last its whole window was of full keys."""

    def allowed(
        self, db: Transaction, job: JobInfo, its_lanes: list[Lane], wanted: int
    ) -> list[Candidate]:
        """Lock the first runs of a limited job that may start now."""
        if (vacancies := Vacancies.lock(db, job, its_lanes)) is None:
            return []
        found: list[Candidate] = []
        for lane in its_lanes:
            if lane.first_key is not None:
                found += self._keyed(db, lane, vacancies, wanted)
            elif (left := vacancies.of([""])[""]) > 0:
                found += lanes.front(db, lane.lane, min(wanted, left))
        return vacancies.startable(found)

    def _keyed(
        self, db: Transaction, lane: Lane, vacancies: Vacancies, wanted: int
    ) -> list[Candidate]:
        found, first_key = [], lane.first_key or ""
        if (
            self._stuck_at.get(lane.lane) != lane.first_id
            or vacancies.of([first_key])[first_key] > 0
        ):
            window = lanes.front(db, lane.lane, wanted + _WINDOW)
            found = vacancies.fitting(window)
            if len(window) < wanted + _WINDOW or len(found) >= wanted:
                return found
            self._stuck_at[lane.lane] = "" if found else lane.first_id
        # Full keys are in the way. Go to the others directly, not past all of their runs.
        firsts = dict(
            islice(self._open_keys(db, lane.lane, vacancies), max(wanted, _KEYS_COMPARED))
        )
        self._last_key[lane.lane] = next(reversed(firsts), "")
        if len(firsts) >= wanted:
            return found + lanes.among(db, list(firsts.values()))
        for key in firsts:
            found += lanes.front(db, lane.lane, min(wanted, vacancies.of([key])[key]), key)
        return found

    def _open_keys(
        self, db: Transaction, lane: str, vacancies: Vacancies
    ) -> Iterator[tuple[str, str]]:
        """Each key that has room, with its first run, from after the last that had its turn."""
        start = self._last_key.get(lane, "")
        yield from _open_keys_after(db, lane, vacancies, start)
        if start:
            yield from takewhile(
                lambda found: found[0] <= start, _open_keys_after(db, lane, vacancies, "")
            )


def _open_keys_after(
    db: Transaction, lane: str, vacancies: Vacancies, after: str
) -> Iterator[tuple[str, str]]:
    batch = _KEYS_COMPARED + 2
    while firsts := lanes.keys(db, lane, after, batch):
        left = vacancies.of(firsts)
        yield from (found for found in firsts.items() if left[found[0]] > 0)
        if len(firsts) < batch:
            return
        after, batch = next(reversed(firsts)), min(4 * batch, 1000)
