"""Chooses which ready runs a worker takes, and takes them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from flask_jobs.client.catalog import Catalog, LocalJob
from flask_jobs.engine.throttling import Room, Throttle
from flask_jobs.model.runs import Candidate, Lane, RunRecord
from flask_jobs.model.transitions import CRASHES_BEFORE_ALONE
from flask_jobs.store import claims, lanes, usage
from flask_jobs.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Appetite:
    """How much a worker can take on."""

    free: int
    """Threads with nothing to do."""
    is_idle: bool = True
    will_soon_be_idle: bool = False
    ahead: int = 0
    """Further runs that may be claimed ahead, if they fit into `seconds_ahead`."""
    seconds_ahead: float = 0
    pace: Mapping[str, float] = field(default_factory=dict)
    """How long each quick job takes."""


class Claimer:
    def __init__(
        self,
        worker: str,
        queues: Collection[str] | None,
        reserved: Collection[str] = (),
        *,
        only: str | None = None,
    ) -> None:
        """With no `queues` it works all that are not `reserved`."""
        self._worker = worker
        self._queues = queues
        self._reserved = reserved
        self._only = only
        self._throttle = Throttle()
        self.rate_margin = 0.0
        """Seconds added to a rate's period, since a job begins a varying moment after its claim."""

    def workable(self, ready: list[Lane], catalog: Catalog) -> list[Lane]:
        """The lanes that this worker has the code for, and whose queue it works."""
        return [
            lane
            for lane in ready
            if (lane.queue in self._queues if self._queues else lane.queue not in self._reserved)
            and (job := catalog.jobs.get(lane.job))
            and job.parameters.accepts(lane.shape)
        ]

    def claim(self, db: Transaction, catalog: Catalog, appetite: Appetite) -> list[RunRecord]:
        """Claim runs, in the order in which they should start."""
        workable = self.workable(lanes.lanes(db), catalog)
        jobs = {lane.lane: catalog.jobs[lane.job] for lane in workable}
        if self._only:
            return self._take(db, jobs, _startable(db, jobs, self._only), 1)
        # A run that was in two crashes goes alone, so that a third can be laid at its door.
        for lane in workable:
            if lane.crashes >= CRASHES_BEFORE_ALONE and (
                first := _startable(db, jobs, lane.first_id)
            ):
                if appetite.is_idle:
                    return self._take(db, jobs, first, 1)
                if appetite.will_soon_be_idle:
                    return []
        chosen = _choose(self._candidates(db, workable, jobs, appetite), jobs, appetite)
        return self._take(db, jobs, chosen, appetite.free)

    def _candidates(
        self, db: Transaction, workable: list[Lane], jobs: dict[str, LocalJob], appetite: Appetite
    ) -> list[Candidate]:
        found = []
        limited = defaultdict(list)
        for lane in workable:
            if (job := jobs[lane.lane]).options.limited:
                limited[job.name].append(lane)
            else:
                # One more than can be taken shows where this lane's turn comes among the others.
                ahead = appetite.ahead if job.name in appetite.pace else 1
                found += lanes.front(db, lane.lane, appetite.free + ahead)
        for its_lanes in limited.values():
            found += self._throttle.allowed(
                db, jobs[its_lanes[0].lane], its_lanes, appetite.free + 1
            )
        return sorted(found)

    def _take(
        self, db: Transaction, jobs: dict[str, LocalJob], chosen: list[Candidate], free: int
    ) -> list[RunRecord]:
        by_lane = defaultdict(list)
        for candidate in chosen:
            by_lane[candidate.lane].append(candidate)
        taken = {}
        for lane, candidates in by_lane.items():
            job = jobs[lane]
            options = job.options
            ids = [candidate.id for candidate in candidates]
            if lane.startswith("@"):
                claims.adopt(db, ids, job.name, options.category, options.keep.total_seconds())
            if options.rate:
                keys = [candidate.key or "" for candidate in candidates]
                period = options.rate.period.total_seconds()
                usage.record_starts(db, job.name, keys, period + min(self.rate_margin, period / 20))
            for run in claims.take(
                db,
                ids,
                self._worker,
                starting=[candidate.id for candidate in chosen[:free]],
                at_most_once=not options.rerun_interrupted,
                sensitive=options.sensitive,
            ):
                taken[run.id] = run
        return [taken[candidate.id] for candidate in chosen]


def _startable(db: Transaction, jobs: dict[str, LocalJob], run_id: str) -> list[Candidate]:
    """This one run, if it may start now."""
    found = [
        candidate
        for candidate in lanes.among(db, [run_id], even_alone=True)
        if candidate.lane in jobs
    ]
    if found and (job := jobs[found[0].lane]).options.limited:
        return room.fitting(found) if (room := Room.lock(db, job)) else []
    return found


def _choose(
    candidates: list[Candidate], jobs: dict[str, LocalJob], appetite: Appetite
) -> list[Candidate]:
    """A run for each free thread, and then as many quick ones as can wait for a thread."""
    chosen = candidates[: appetite.free]
    seconds = appetite.seconds_ahead
    for candidate in candidates[appetite.free : appetite.free + appetite.ahead]:
        pace = appetite.pace.get(jobs[candidate.lane].name)
        # A crash is not counted against a run claimed ahead, so none is claimed ahead twice.
        if pace is None or candidate.claims or (seconds := seconds - pace) < 0:
            break
        chosen.append(candidate)
    return chosen
