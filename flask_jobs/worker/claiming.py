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
from flask_jobs.store import changes, claims, lanes, limits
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

    def claim(self, db: Transaction, capacity: Capacity) -> list[RunRecord]:
        """Claim runs, in the order in which they should start."""
        eligible = self.eligible(lanes.lanes(db))
        job_of_lane = {lane.lane: self._client.catalog.jobs[lane.job] for lane in eligible}
        if self._only_run:
            return self._take(
                db, job_of_lane, _first_startable(db, job_of_lane, [self._only_run]), 1
            )
        if capacity.awaited:
            needed = changes.with_ancestors(db, capacity.awaited, _ANCESTORS_TRIED)
            if first := _first_startable(db, job_of_lane, needed):
                return self._take(db, job_of_lane, first, 1)
            eligible = [e for e in eligible if job_of_lane[e.lane].name not in capacity.shunned]
        if not (capacity.free or capacity.ahead.runs):
            slots = lanes.ready_slots(db, list(job_of_lane)) if capacity.is_spare_free else []
            return self._take(db, job_of_lane, _first_startable(db, job_of_lane, slots), 1)
        # After two crashes a run starts with no other that is new, so that a third shows the cause.
        suspects = [lane.first_id for lane in eligible if lane.crashes >= CRASHES_BEFORE_ALONE]
        if first := _first_startable(db, job_of_lane, suspects):
            self._holding_until = min(self._holding_until, time.monotonic() + SETTLING)
            if not capacity.is_idle and time.monotonic() < self._holding_until:
                return []
        self._holding_until = math.inf
        if first:
            return self._take(db, job_of_lane, first, 1)
        candidates, free = self._candidates(db, eligible, job_of_lane, capacity), capacity.free
        chosen = [*candidates[:free], *capacity.ahead.choose(candidates[free:], job_of_lane)]
        return self._take(db, job_of_lane, chosen, free)

    def _candidates(
        self,
        db: Transaction,
        eligible: list[Lane],
        job_of_lane: dict[str, Definition],
        capacity: Capacity,
    ) -> list[Candidate]:
        found = []
        limited = defaultdict(list)
        for lane in eligible:
            if (job := job_of_lane[lane.lane]).options.limited:
                limited[job.name].append(lane)
            else:
                # Read one extra, so that claiming ahead stops at it and does not overtake it.
                more = capacity.ahead.runs if job.name in capacity.ahead.jobs else 1
                found += lanes.front(db, lane.lane, capacity.free + more)
        for its_lanes in limited.values():
            job = job_of_lane[its_lanes[0].lane]
            found += self._limiter.allowed(db, job, its_lanes, capacity.free + 1)
        return sorted(found)

    def _take(
        self,
        db: Transaction,
        job_of_lane: dict[str, Definition],
        chosen: list[Candidate],
        free: int,
    ) -> list[RunRecord]:
        by_lane = defaultdict(list)
        for candidate in chosen:
            by_lane[candidate.lane].append(candidate)
        taken = {}
        for lane, candidates in by_lane.items():
            job = job_of_lane[lane]
            options = job.options
            ids = [candidate.id for candidate in candidates]
            if lane.startswith("@"):  # Messages, whose sender did not know their consumer.
                claims.assign_consumer(
                    db, ids, job.name, options.category, options.keep.total_seconds()
                )
            if options.rate:
                keys = [candidate.key or "" for candidate in candidates]
                period = options.rate.period.total_seconds()
                limits.record_starts(
                    db, job.name, keys, period + min(self._rate_margin, period / 20)
                )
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


def _first_startable(
    db: Transaction, job_of_lane: dict[str, Definition], ids: list[str]
) -> list[Candidate]:
    """The first of these runs that may start now, if any."""
    for candidate in sorted(lanes.among(db, ids, even_alone=True)) if ids else ():
        if (job := job_of_lane.get(candidate.lane)) is None:
            continue
        if not job.options.limited:
            return [candidate]
        if (vacancies := Vacancies.lock(db, job)) and vacancies.fitting([candidate]):
            return [candidate]
    return []
