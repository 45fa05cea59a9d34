"""Chooses which ready runs a worker takes, and takes them."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import attempts, joins
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Candidate, Lane, RunRecord
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.eligibility import Eligibility
from flask_jobs.store import claims, lanes, limits, pauses
from flask_jobs.worker.claiming.backlog import Backlog
from flask_jobs.worker.claiming.bookmarks import Bookmarks
from flask_jobs.worker.claiming.capacity import SETTLING, Capacity
from flask_jobs.worker.claiming.turns import BacklogId, Turns


class Claimer:
    def __init__(
        self,
        client: Client,
        worker: str,
        queues: Collection[str] | None = None,
        reserved_queues: Collection[str] = (),
        *,
        turns: Turns | None = None,
        only_run: str | None = None,
        own_queue: str | None = None,
        rate_margin: float = 0,
        takes_all: bool = False,
    ) -> None:
        self._client = client
        self._worker = worker
        self.queues = queues
        self._reserved_queues = reserved_queues
        self._turns = turns or Turns()
        self._only_run = only_run
        self._own_queue = own_queue
        self._rate_margin = rate_margin
        self._takes_all = takes_all
        """Whether it stands for every worker on every host, in tests."""
        self.only_jobs: Collection[str] | None = None
        """Also for tests."""
        self.bookmarks = Bookmarks()
        self._holding_until = math.inf
        """Until when a run that has crashed twice waits for this worker to become idle."""
        self.search_goes_on_at = math.inf
        """When to claim again, if the last claim left keys that it had no time to look through."""

    def eligible(self, ready: list[Lane], paused: Pauses) -> list[Lane]:
        """The lanes that this worker may take runs from."""
        catalog = self._client.catalog
        mine = (
            Eligibility(catalog.among(self.only_jobs), None)
            if self._takes_all
            else self._client.eligibility(self.queues, self._reserved_queues)
        )
        return [lane for lane in catalog.unpaused(ready, paused) if not mine.obstacle(lane)]

    def claim(self, db: Transaction, *capacities: Capacity) -> list[RunRecord]:
        """Claim runs, in the order in which they should start."""
        self.search_goes_on_at = math.inf
        backlogs = self._backlogs(db)
        if self._only_run:
            awaited = [run_id for capacity in capacities for run_id in capacity.awaited]
            needed = joins.needed_by(db, awaited, lanes=_lanes_of(backlogs))
            return self._take_first(db, backlogs, [self._only_run, *needed])
        suspect = self._suspect(db, list(filter(self._is_own, backlogs)), capacities)
        if suspect and (capacities[0].is_idle or clock.monotonic() >= self._holding_until):
            self._holding_until = math.inf
            return self._take(db, *suspect, starting=1)
        claimed: list[RunRecord] = []
        for capacity in capacities:
            capacity = capacity.in_queues_after(claimed)
            suited = [b for b in backlogs if capacity.suits(b.job, b.queue)]
            if urgent := self._take_urgent(db, suited, capacity):
                claimed += urgent
            elif not suspect:
                claimed += self._take_in_turn(db, list(filter(self._is_own, suited)), capacity)
        return claimed

    def _backlogs(self, db: Transaction) -> list[Backlog]:
        jobs, ready = self._client.catalog.jobs, self.bookmarks.lanes(db)
        found: defaultdict[BacklogId, list[Lane]] = defaultdict(list)
        paused, has_dead_entries = pauses.get(db) if ready else Pauses(), self.bookmarks.are_in_use
        for lane in self.eligible(ready, paused):
            has_keys = lane.first_key is not None
            found[BacklogId(lane.queue, jobs[lane.job].name, has_keys)].append(lane)
        return [
            Backlog(each, jobs[each.job], its_lanes, paused, has_dead_entries=has_dead_entries)
            for each, its_lanes in found.items()
        ]

    def _is_own(self, backlog: Backlog) -> bool:
        return self._own_queue in (None, backlog.queue)

    def _suspect(
        self, db: Transaction, backlogs: list[Backlog], capacities: Sequence[Capacity]
    ) -> tuple[Definition, list[Candidate]] | None:
        """A ready run that has been in two crashes, with its job.

        No other run starts beside it, so that a third crash shows that it is the cause.
        """
        if not (with_room := [c for c in capacities if c.size]):
            return None
        ids = [
            lane.first_id
            for backlog in backlogs
            for lane in backlog.lanes
            if lane.goes_alone
            and any(capacity.suits(backlog.job, lane.queue) for capacity in with_room)
        ]
        found = _first_startable(db, backlogs, ids)
        self._holding_until = (
            min(self._holding_until, clock.monotonic() + SETTLING) if found else math.inf
        )
        return found

    def _take_urgent(
        self, db: Transaction, backlogs: list[Backlog], capacity: Capacity
    ) -> list[RunRecord]:
        """A run that a waiting job needs or, if all permits are taken, a slot for the spare."""
        if capacity.awaited:
            needed = joins.needed_by(db, capacity.awaited, lanes=_lanes_of(backlogs))
            if taken := self._take_first(db, backlogs, needed):
                return taken
        if capacity.size or not (capacity.is_spare_free and backlogs):
            return []
        return self._take_first(db, backlogs, lanes.ready_slots(db, _lanes_of(backlogs)))

    def _take_in_turn(
        self, db: Transaction, backlogs: list[Backlog], capacity: Capacity
    ) -> list[RunRecord]:
        """Give the backlogs turns, until there is no room or none has more."""
        backlogs = [each for each in backlogs if each.job.name not in capacity.excluded_jobs]
        taken: list[RunRecord] = []
        while backlogs and (room := capacity.after(taken)).size:
            rivals = _of_highest_priority(backlogs)
            backlog = self._served_longest_ago(rivals)
            share = room.share_for(backlog.job, backlog.queue, len(rivals))
            if not (share or room.free):
                break  # Claiming ahead must not overtake a slow job whose turn it is.
            found = backlog.first(db, share, self._turns, _best_rank_beside(backlog, backlogs))
            if admitted := room.admit(found):
                taken += self._take(db, backlog.job, admitted, starting=room.free)
                self._turns.note_served(backlog.id)
            if len(admitted) < len(found):
                break  # Nor may it overtake a run that has to wait for a free thread.
            if not backlog.may_have_more:
                backlogs.remove(backlog)
                goes_on_at = backlog.search_goes_on_at(self._turns)
                self.search_goes_on_at = min(self.search_goes_on_at, goes_on_at)
        return taken

    def _served_longest_ago(self, rivals: list[Backlog]) -> Backlog:
        """Jobs take turns at a shared limit across queues, or one in a busy queue would starve."""
        last_served = self._turns.last_served
        first = min(rivals, key=lambda backlog: (last_served(backlog.id), backlog.since))
        sharing = filter(first.shares_a_limit_with, rivals)
        return min([first, *sharing], key=lambda backlog: last_served(backlog.id)[1:])

    def _take_first(
        self, db: Transaction, backlogs: list[Backlog], ids: list[str]
    ) -> list[RunRecord]:
        found = _first_startable(db, backlogs, ids)
        return self._take(db, *found, starting=1) if found else []

    def _take(
        self, db: Transaction, job: Definition, chosen: list[Candidate], *, starting: int
    ) -> list[RunRecord]:
        """The first `starting` of them start now, and the others are claimed ahead."""
        options, ids = job.options, [candidate.id for candidate in chosen]
        # A message whose sender did not know the queue's consumer is stored under "@queue".
        if messages := [candidate.id for candidate in chosen if candidate.lane.startswith("@")]:
            claims.assign_consumer(db, messages, job)
        if options.ordered:
            limits.take_keys(db, ids)
        for limit in job.limits:
            if limit.rate:
                period = limit.rate.period.total_seconds()
                period += min(self._rate_margin, period / 20)
                limits.record_starts(db, limit, [candidate.key for candidate in chosen], period)
        taken = attempts.take(
            db,
            ids,
            self._worker,
            starting=ids[:starting],
            at_most_once=not options.rerun_interrupted,
            sensitive=options.sensitive,
            counters=[limit.counters[0] for limit in options.limits],
        )
        by_id = {run.id: run for run in taken}
        return [by_id[run_id] for run_id in ids]


def _of_highest_priority(backlogs: list[Backlog]) -> list[Backlog]:
    rank = min(backlog.rank for backlog in backlogs)
    return [backlog for backlog in backlogs if backlog.rank == rank]


def _best_rank_beside(backlog: Backlog, backlogs: list[Backlog]) -> float:
    return min((other.rank for other in backlogs if other is not backlog), default=math.inf)


def _lanes_of(backlogs: list[Backlog]) -> list[str]:
    return [lane.lane for backlog in backlogs for lane in backlog.lanes]


def _first_startable(
    db: Transaction, backlogs: list[Backlog], ids: list[str]
) -> tuple[Definition, list[Candidate]] | None:
    """The first of these runs that may start now, if any, with its job."""
    if not ids:
        return None
    by_lane = {lane.lane: backlog for backlog in backlogs for lane in backlog.lanes}
    gate_of = cache(lambda backlog: backlog.lock_gate(db))
    for candidate in sorted(lanes.among(db, ids)):
        backlog = by_lane.get(candidate.lane)
        gate = backlog and gate_of(backlog)
        if backlog and gate and candidate in gate.admit([candidate], backlog.lanes):
            return backlog.job, [candidate]
    return None
