"""Chooses which ready runs a worker takes, and takes them."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from flask_jobs.client.client import Client
from flask_jobs.model.runs import Candidate, Lane, RunRecord
from flask_jobs.model.transitions import CRASHES_BEFORE_ALONE
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.eligibility import Eligibility
from flask_jobs.store import claims, dependencies, lanes, limits
from flask_jobs.store.transaction import Transaction
from flask_jobs.worker.claim_ahead import Ahead
from flask_jobs.worker.limits import Limiter, Vacancies

SETTLING = 10.0
"""Seconds after which a run that is going is no longer likely to end, or to crash, soon."""

_ANCESTORS_TRIED = 1000


class Capacity(NamedTuple):
    """How many runs a worker can take now."""

    free: int
    """Runs that could begin at once."""
    ahead: Ahead = Ahead()
    is_idle: bool = True
    is_spare_free: bool = False
    awaited: Sequence[str] = ()
    """The runs that its jobs are waiting for, if it has room for one."""
    shunned: Collection[str] = ()
    """Jobs that would only wait too, if they got the place that a waiting job has lent."""
    has_threads: bool = True
    has_loop: bool = True
    """These two say which jobs it is for: those that take a thread, and async ones."""

    def suits(self, job: Definition) -> bool:
        return self.has_loop if job.uses_loop else self.has_threads


class _Ready:
    """The lanes that a worker may take runs from, as one transaction sees them."""

    def __init__(self, db: Transaction, eligible: list[Lane], jobs: dict[str, Definition]) -> None:
        self.db = db
        self.lanes = eligible
        self.job_of = {lane.lane: jobs[lane.job] for lane in eligible}

    def lanes_for(self, capacity: Capacity) -> list[Lane]:
        return [lane for lane in self.lanes if capacity.suits(self.job_of[lane.lane])]

    def lanes_of(self, job: Definition) -> list[Lane]:
        return [lane for lane in self.lanes if self.job_of[lane.lane] is job]

    def first_startable(self, ids: list[str]) -> list[Candidate]:
        """The first of these runs that may start now, if any."""
        for candidate in sorted(lanes.among(self.db, ids, even_alone=True)) if ids else ():
            if (job := self.job_of.get(candidate.lane)) is None:
                continue
            if not job.options.limited:
                return [candidate]
            vacancies = Vacancies.lock(self.db, job, self.lanes_of(job))
            if vacancies and candidate in vacancies.startable([candidate]):
                return [candidate]
        return []


class Claimer:
    def __init__(
        self,
        client: Client,
        worker: str,
        queues: Collection[str] | None = None,
        reserved_queues: Collection[str] = (),
        *,
        only_run: str | None = None,
        rate_margin: float = 0,
    ) -> None:
        self._client = client
        self._worker = worker
        self.queues = queues
        self._reserved_queues = reserved_queues
        self._only_run = only_run
        self._rate_margin = rate_margin
        self._limiter = Limiter()
        self._holding_until = math.inf

    def eligible(self, ready: list[Lane]) -> list[Lane]:
        """The lanes that this worker may take runs from."""
        mine = Eligibility(self._client.catalog.jobs, self.queues, self._reserved_queues)
        return [lane for lane in ready if not mine.obstacle(lane)]

    def claim(self, db: Transaction, *capacities: Capacity) -> list[RunRecord]:
        """Claim runs, in the order in which they should start."""
        ready = _Ready(db, self.eligible(lanes.lanes(db)), self._client.catalog.jobs)
        if self._only_run:
            return self._take(ready, ready.first_startable([self._only_run]), 1)
        suspect = self._suspect(ready, capacities)
        if suspect and (capacities[0].is_idle or time.monotonic() >= self._holding_until):
            self._holding_until = math.inf
            return self._take(ready, suspect, 1)
        claimed = []
        for capacity in capacities:
            if urgent := _urgent(ready, capacity):
                claimed += self._take(ready, urgent, 1)
            elif not suspect:
                claimed += self._take(ready, self._in_order(ready, capacity), capacity.free)
        return claimed

    def _suspect(self, ready: _Ready, capacities: Sequence[Capacity]) -> list[Candidate]:
        """After two crashes a run starts with no other new one, so a third shows the cause."""
        if not (with_room := [c for c in capacities if c.free or c.ahead.runs]):
            return []
        fronts = [lane for capacity in with_room for lane in ready.lanes_for(capacity)]
        ids = [lane.first_id for lane in fronts if lane.crashes >= CRASHES_BEFORE_ALONE]
        found = ready.first_startable(ids)
        self._holding_until = (
            min(self._holding_until, time.monotonic() + SETTLING) if found else math.inf
        )
        return found

    def _in_order(self, ready: _Ready, capacity: Capacity) -> list[Candidate]:
        """The first runs of all lanes, as many as there is room for."""
        if not ((free := capacity.free) or capacity.ahead.runs):
            return []
        found = []
        limited = defaultdict(list)
        for lane in ready.lanes_for(capacity):
            if (job := ready.job_of[lane.lane]).name in capacity.shunned:
                continue
            if job.options.limited:
                limited[job.name].append(lane)
            else:
                # Read one extra, so that claiming ahead stops at it and does not overtake it.
                more = capacity.ahead.runs if job.name in capacity.ahead.jobs else 1
                found += lanes.front(ready.db, lane.lane, free + more)
        for its_lanes in limited.values():
            job = ready.job_of[its_lanes[0].lane]
            found += self._limiter.allowed(ready.db, job, its_lanes, free + 1)
        found.sort()
        return [*found[:free], *capacity.ahead.choose(found[free:], ready.job_of)]

    def _take(self, ready: _Ready, chosen: list[Candidate], free: int) -> list[RunRecord]:
        """The first `free` of them start now, and the others are claimed ahead."""
        by_lane = defaultdict(list)
        for candidate in chosen:
            by_lane[candidate.lane].append(candidate)
        taken = {}
        for lane, candidates in by_lane.items():
            job = ready.job_of[lane]
            self._note_starts(ready.db, job, candidates)
            for run in claims.take(
                ready.db,
                [candidate.id for candidate in candidates],
                self._worker,
                starting=[candidate.id for candidate in chosen[:free]],
                at_most_once=not job.options.rerun_interrupted,
                sensitive=job.options.sensitive,
            ):
                taken[run.id] = run
        return [taken[candidate.id] for candidate in chosen]

    def _note_starts(self, db: Transaction, job: Definition, of_a_lane: list[Candidate]) -> None:
        options, ids = job.options, [candidate.id for candidate in of_a_lane]
        if of_a_lane[0].lane.startswith("@"):  # Messages, whose sender did not know their consumer.
            claims.assign_consumer(
                db, ids, job.name, options.category, options.keep.total_seconds()
            )
        if options.ordered:
            limits.hold_keys(db, ids)
        if options.rate:
            keys = [candidate.key or "" for candidate in of_a_lane]
            period = options.rate.period.total_seconds()
            limits.record_starts(db, job.name, keys, period + min(self._rate_margin, period / 20))


def _urgent(ready: _Ready, capacity: Capacity) -> list[Candidate]:
    """A run that a waiting job needs or, when all places are taken, a slot for the spare one."""
    if capacity.awaited:
        needed = dependencies.with_ancestors(ready.db, capacity.awaited, _ANCESTORS_TRIED)
        if found := ready.first_startable(needed):
            return found
    if capacity.free or capacity.ahead.runs or not capacity.is_spare_free:
        return []
    suited = [lane.lane for lane in ready.lanes_for(capacity)]
    return ready.first_startable(lanes.ready_slots(ready.db, suited))
