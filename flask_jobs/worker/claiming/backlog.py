"""The ready runs of one job in one queue, with keys or without, as one transaction sees them."""

import math
from itertools import chain, takewhile, zip_longest

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import Candidate, Lane
from flask_jobs.registry.definition import Definition
from flask_jobs.registry.gate import Gate
from flask_jobs.store import lanes
from flask_jobs.worker.claiming.turns import BacklogId, KeyRound, Turns

_FEW_KEYS = 8
"""With fewer keys than this, each is asked for several runs at once."""
_WINDOW = 30
"""How far into the lanes to look for a run that outranks the keys whose turn it is."""
_PRIORITIES_TRIED = 8


class Backlog:
    def __init__(
        self,
        backlog_id: BacklogId,
        job: Definition,
        its_lanes: list[Lane],
        paused: Pauses,
        *,
        has_dead_entries: bool,
    ) -> None:
        self.id = backlog_id
        self.job = job
        self.lanes = its_lanes
        """One for each shape. Their runs start in one common order."""
        self._searched = [lane for lane in its_lanes if not lane.goes_alone]
        """The claimer finds the runs of the others by their ids."""
        self.rank = -max(lane.priority for lane in its_lanes)
        """The best rank that its runs can have. A rank is a negated priority: lowest goes first."""
        self.since = min(lane.run_at for lane in its_lanes)
        self.may_have_more = True
        self._is_at_limit = False
        """Whether a limit holds all of its runs, whatever their keys."""
        self._paused = paused
        self._has_dead_entries = has_dead_entries

    @property
    def queue(self) -> str:
        return self.id.queue

    def lock_gate(self, db: Transaction) -> Gate | None:
        return Gate.lock(db, self.job, self._paused)

    def shares_a_limit_with(self, other: "Backlog") -> bool:
        return any(limit in other.job.options.limits for limit in self.job.options.limits)

    def search_goes_on_at(self, turns: Turns) -> float:
        """When to look at it again, if there are keys that there was no time to look through."""
        is_searching = self.id.has_keys and not self._is_at_limit
        return turns.round_of(self.id).goes_on_at if is_searching else math.inf

    def first(self, db: Transaction, wanted: int, turns: Turns, up_to: float) -> list[Candidate]:
        """Lock up to so many runs that may start now, of ranks `up_to` this one, in their order."""
        found = self._first(db, wanted, turns)
        within = list(takewhile(lambda run: run.rank <= up_to, found))
        if outranked := found[len(within) :]:
            self.rank, self.may_have_more = outranked[0].rank, True
        return within

    def _first(self, db: Transaction, wanted: int, turns: Turns) -> list[Candidate]:
        gate = self.lock_gate(db) if wanted else None
        self._is_at_limit = gate is not None and gate.room_in_all <= 0
        if gate is None or self._is_at_limit:
            found = []
        elif not self.id.has_keys:
            room = min(wanted, gate.room_in_all, gate.room([""])[""])
            found = gate.admit(self._front(db, room), self.lanes) if room > 0 else []
            self.may_have_more = len(found) == wanted
        else:
            room = min(wanted, gate.room_in_all)
            found = self._first_with_keys(db, room, gate, turns.round_of(self.id))
        self.may_have_more &= bool(found)
        self.rank = found[0].rank if found else self.rank
        return found

    def _first_with_keys(
        self, db: Transaction, wanted: int, gate: Gate, key_round: KeyRound
    ) -> list[Candidate]:
        for _ in range(2):  # A page of keys may be out of date.
            keys = key_round.take(db, self._searched, wanted, gate.with_room)
            found, has_enough_keys = self._of_keys(db, keys, wanted, gate)
            if found or not keys:
                break
            key_round.skip_page()
        if not found or min(found).rank > self.rank:
            found = list(dict.fromkeys(found + self._outranking(db, wanted, found, gate)))
        found = gate.admit(sorted(found, key=lambda run: run.rank), self.lanes)
        # Another run of a key may outrank the first of the next key, so one rank goes at a time.
        best = [run for run in found if run.rank == found[0].rank]
        self.may_have_more = (
            has_enough_keys or len(best) < len(found) or key_round.goes_on_at < math.inf
        )
        return best[:wanted]

    def _of_keys(
        self, db: Transaction, keys: list[str], wanted: int, gate: Gate
    ) -> tuple[list[Candidate], bool]:
        """The first runs of these keys, alternating between keys, and whether there may be more."""
        if len(keys) >= min(wanted, _FEW_KEYS):
            return self._first_of_each(db, keys), True
        depth, room = math.ceil(wanted / max(1, len(keys))), gate.room(keys)
        of_each = [self._front(db, min(depth, room[key]), key) for key in keys]
        by_turns = list(filter(None, chain(*zip_longest(*of_each))))
        return by_turns, any(len(runs) == depth for runs in of_each)

    def _outranking(
        self, db: Transaction, wanted: int, found: list[Candidate], gate: Gate
    ) -> list[Candidate]:
        """The first runs of the highest priority at which some key has room.

        Going round the keys alone would miss them. The search ends at the priority of `found`.
        """
        window, rank = wanted + _WINDOW, self.rank
        for _ in range(_PRIORITIES_TRIED):
            fronts = (lanes.front(db, lane.lane, window, from_rank=rank) for lane in self._searched)
            front = sorted(chain(*fronts))[:window]
            if len(front) < window or gate.with_room([run.key or "" for run in front]):
                break
            rank = front[-1].rank + 1
            if found and rank >= min(found).rank:
                break
        return front

    def _first_of_each(self, db: Transaction, keys: list[str]) -> list[Candidate]:
        ids = [
            first for lane in self._searched for first in lanes.firsts_of_keys(db, lane.lane, keys)
        ]
        firsts = {run.key: run for run in sorted(lanes.among(db, ids), reverse=True)}
        return [firsts[key] for key in keys if key in firsts]

    def _front(self, db: Transaction, limit: int, key: str | None = None) -> list[Candidate]:
        if self._has_dead_entries and key is None:
            fronts = [lanes.front_from(db, lane, limit) for lane in self._searched]
        else:
            fronts = [lanes.front(db, lane.lane, limit, key) for lane in self._searched]
        return sorted(chain(*fronts))[:limit]
