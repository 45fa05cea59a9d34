"""Runs that wait for others: a follower for its prerequisites, and a parent for its children.

Each has a hold for every run that it waits for, and the end of that run settles the hold. On
PostgreSQL an end must not slip between the look at a run and the commit of the hold on it:

- A follower's enqueue keeps its prerequisites from ending until it commits. Where that would have a
  worker wait for the app, it leaves a fan-out instead, which looks at them after the commit.
- A parent is locked while it gets its holds, and whoever ends a child first locks the parent.
"""

from collections.abc import Sequence

from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import fan_outs, holds, waits
from flask_jobs.lifecycle.events import Block, Cancel, Change, Event, Unblock
from flask_jobs.lifecycle.fan_outs import Action
from flask_jobs.lifecycle.holds import ON_RUNS, Awaited, Hold
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.errors import NotFound
from flask_jobs.model.runs import ENDED_STAGES, RunRecord, Stage
from flask_jobs.store import runs

_NEEDED_PER_LEVEL = 100
_MOST_NEEDED = 2000


class Prerequisites:
    """The runs that new ones are to start `after`, as they stand."""

    def __init__(
        self, db: Transaction, given: Sequence[RunRecord], *, stays_open: bool = False
    ) -> None:
        self._db = db
        stored = runs.with_stored_ids(db, given)
        self._ids = {run.id: same.id for run, same in zip(given, stored, strict=True)}
        ids = list(self._ids.values())
        self._steady = {} if stays_open else runs.try_to_lock_stages(db, ids)
        """The stages of those that cannot change before this transaction commits."""
        others = runs.keep_from_deletion(db, [i for i in ids if i not in self._steady])
        self._stages = self._steady | others
        for run in stored:
            if run.id not in self._stages and run.finished_at is None:
                raise NotFound(f"Run {run.id}, given in after=, is not in the jobs database.")
            self._stages.setdefault(run.id, run.stage)

    def hold(
        self, new: list[RunRecord], after: Sequence[RunRecord]
    ) -> tuple[list[RunRecord], list[Hold]]:
        """`new` as they must be stored, and their holds. All have the same `when`."""
        if not (new and after):
            return new, []
        kind = Awaited.END if new[0].option("when") == "finished" else Awaited.SUCCESS
        stages = {self._ids[run.id]: self._stages[self._ids[run.id]] for run in after}
        if not (unmet := [i for i, stage in stages.items() if not _is_met(kind, stage)]):
            return new, []
        lost = next((i for i in unmet if stages[i] in ENDED_STAGES), None)
        event = _cancel_for(lost, stages[lost]) if lost else Block()
        held = [Hold(run.id, kind.value, run_id) for run in new for run_id in unmet]
        unsteady = [run_id for run_id in unmet if run_id not in self._steady]
        fan_outs.add(self._db, unsteady, Action.SETTLE_FOLLOWERS, among=[run.id for run in new])
        return [decide(run, event, self._db.now) for run in new], held


def after_ending(db: Transaction, ended: list[RunRecord], most: int) -> list[Change]:
    """What happens to the runs that waited for these. More than `most` are left to fan-outs."""
    if not ended:
        return []
    if parents := {run.parent for run in ended if run.parent}:
        runs.lock_briefly(db, list(parents))
    stages = {run.id: run.stage for run in ended}
    found = holds.naming(db, ON_RUNS, list(stages), most + 1)
    if len(found) <= most:
        return settle(db, found, stages) if found else []
    awaited = [run_id for run_id in stages if holds.naming(db, ON_RUNS, [run_id], 1)]
    fan_outs.add(db, awaited, Action.SETTLE_FOLLOWERS)
    return []


def settle(db: Transaction, found: Sequence[Hold], stages: dict[str, str]) -> list[Change]:
    """What happens to the runs with these holds, now that others have ended at these stages.

    A hold is removed only once it is met, so a pair that is retried keeps its order.
    """
    locked = runs.lock_briefly(db, list({hold.run for hold in found}))
    for hold in found:
        if hold.run not in locked:
            fan_outs.add(db, [hold.ref], Action.SETTLE_FOLLOWERS, among=[hold.run])
    found = [hold for hold in found if hold.run in locked]
    lost = {hold.run: hold.ref for hold in found if not _is_met(hold.kind, stages[hold.ref])}
    freed = release(db, [hold for hold in found if _is_met(hold.kind, stages[hold.ref])])
    doomed = runs.lock(db, list(lost)) if lost else ()
    return freed + [(run, _cancel_for(lost[run.id], stages[lost[run.id]])) for run in doomed]


def release(db: Transaction, met: Sequence[Hold], *, keeps_run_at: bool = False) -> list[Change]:
    """Remove holds from runs that the caller has locked, and unblock those that have none left."""
    holds.remove(db, met)
    ids = {hold.run for hold in met}
    free = ids - holds.held(db, list(ids))
    unblocked: list[Change] = []
    for run in runs.lock(db, list(free)) if free else ():
        # A child that was retried meanwhile holds its parent again.
        waits_on = run.is_waiting and waits.begin(db, run.id, run.at_step or 0)
        if not waits_on:
            unblocked.append((run, Unblock(keeps_run_at)))
    return unblocked


def prerequisites_of(db: Transaction, run: RunRecord, limit: int) -> list[str]:
    """The runs that this one is still to start after."""
    found = () if run.claims else holds.of(db, run.id, limit)
    return [hold.ref for hold in found if hold.kind in ON_RUNS]


def deleted_prerequisites(db: Transaction, ids: list[str]) -> dict[str, str]:
    """For those of these runs that have one, a prerequisite that never succeeded and is gone."""
    statement = """SELECT run, ref FROM flask_jobs.holds
        WHERE run = ANY(:ids) AND unindexed(kind) = ANY(:kinds)
        AND NOT EXISTS (SELECT 1 FROM flask_jobs.runs WHERE id = ref)"""
    return dict(db.rows(statement, ids=ids, kinds=list(ON_RUNS)))


def needed_by(
    db: Transaction,
    awaited: Sequence[str],
    *,
    stages: Sequence[str] = (),
    lanes: Sequence[str] = (),
) -> list[str]:
    """These runs, some that they wait for at these stages or in these lanes, and those between."""
    # CROSS JOIN and the inner order hold SQLite to the indexes, whatever ANALYZE has told it.
    statement = """SELECT ref FROM flask_jobs.holds CROSS JOIN flask_jobs.runs AS needed
        WHERE id = ref AND run = ANY(:ids) AND unindexed(kind) = ANY(:kinds)
        AND (unindexed(stage) = ANY(:stages) OR unindexed(lane) = ANY(:lanes) OR (SELECT kind
            FROM flask_jobs.holds WHERE run = needed.id ORDER BY kind, ref LIMIT 1) = ANY(:kinds))
        LIMIT :limit"""
    values = {
        "kinds": [*ON_RUNS],
        "stages": [*stages],
        "lanes": [*lanes],
        "limit": _NEEDED_PER_LEVEL,
    }
    found: dict[str, None] = {}
    level = list(awaited)
    while level and len(found) < _MOST_NEEDED:
        found |= dict.fromkeys(level)
        level = [i for i in db.column(statement, ids=level, **values) if i not in found]
    return list(found)


def _is_met(kind: str, stage: str) -> bool:
    return stage == Stage.SUCCEEDED or (kind == Awaited.END and stage in ENDED_STAGES)


def _cancel_for(prerequisite: str, stage: str) -> Event:
    return Cancel(f"It was to start after run {prerequisite}, which ended as {stage}.")
