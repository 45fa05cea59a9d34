"""The links between a follower and its prerequisites, the runs that it is to start `after`.

The table's columns for these are `child` and `parent`. They have nothing to do with a gather.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from flask_jobs.lifecycle.events import Cancel, Change, Event, Hold, Release
from flask_jobs.lifecycle.transitions import decide
from flask_jobs.model.errors import NotFound
from flask_jobs.model.runs import RunRecord, Stage, State, state_at
from flask_jobs.store import runs
from flask_jobs.store.transaction import Row, Transaction


def make_wait(
    db: Transaction, new: list[RunRecord], after: Sequence[RunRecord]
) -> tuple[list[RunRecord], list[str]]:
    """`new` as they must be stored, and the runs that they need. All have the same `when`."""
    # This locks the prerequisites, so that each has finished or will see that it is followed.
    # A stronger lock would deadlock two transactions that both hold one as their duplicate.
    rows = db.rows(
        """UPDATE flask_jobs.runs SET followed = true WHERE id IN
        (SELECT id FROM flask_jobs.runs WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE)
        RETURNING id, stage, finished_at""",
        ids=[prerequisite.id for prerequisite in after],
    )
    states = {run_id: state_at(stage, finished_at) for run_id, stage, finished_at in rows}
    for prerequisite in after:
        if prerequisite.id not in states and prerequisite.finished_at is None:
            raise NotFound(f"Run {prerequisite.id}, given in after=, is not in the jobs database.")
        states.setdefault(prerequisite.id, prerequisite.state)
    ended = [run_id for run_id in states if states[run_id] not in (State.QUEUED, State.RUNNING)]
    met = {run_id for run_id in ended if new and _is_met(new[0], states[run_id])}
    unmet = [run_id for run_id in states if run_id not in met]
    lost = next((run_id for run_id in ended if run_id not in met), None)
    event = _cancel_for(lost, states[lost]) if lost else Hold(len(unmet))
    return [decide(run, event, db.now) for run in new], unmet


def links_from(db: Transaction, prerequisites: list[str], limit: int, after: str = "") -> list[Row]:
    return db.rows(
        """SELECT parent, child FROM flask_jobs.dependencies
        WHERE parent = ANY(:ids) AND child > :after ORDER BY parent, child LIMIT :limit""",
        ids=prerequisites,
        after=after,
        limit=limit,
    )


def settle(db: Transaction, links: Sequence[Row], stages: dict[str, str]) -> list[Change]:
    """What happens to the followers of runs that have ended at these stages.

    A link is removed only once it is met, so a pair that is retried keeps its order.
    """
    by_follower = defaultdict(list)
    for prerequisite, follower_id in links:
        by_follower[follower_id].append(prerequisite)
    changes: list[Change] = []
    met = []
    for follower in runs.lock(db, list(by_follower)):
        ended = by_follower[follower.id]
        lost = [run_id for run_id in ended if not _is_met(follower, stages[run_id])]
        met += [(run_id, follower.id) for run_id in ended if run_id not in lost]
        if follower.stage == Stage.BLOCKED:
            event = _cancel_for(lost[0], stages[lost[0]]) if lost else Release(len(ended))
            changes.append((follower, event))
    db.delete("dependencies", ("parent", "child"), met)
    return changes


def count_unmet(db: Transaction, followers: list[RunRecord]) -> dict[str, int]:
    """How many prerequisites each still needs. One that needs a deleted run is left out."""
    links = _links_to(db, [run.id for run in followers])
    unmet = Counter(follower for _, follower, _ in links)
    orphans = {follower for _, follower, exists in links if not exists}
    return {run.id: unmet[run.id] for run in followers if run.id not in orphans}


def discarded_prerequisite(db: Transaction, run_id: str) -> str | None:
    """A run that this one is to start after, which never succeeded and has been deleted."""
    return next((needed for needed, _, exists in _links_to(db, [run_id]) if not exists), None)


def prerequisites_of(db: Transaction, run_id: str, limit: int) -> list[str]:
    """The runs that this one still waits for."""
    statement = "SELECT parent FROM flask_jobs.dependencies WHERE child = :id LIMIT :limit"
    return db.column(statement, id=run_id, limit=limit)


def with_prerequisites(db: Transaction, ids: Sequence[str], limit: int) -> list[str]:
    """These runs, and up to `limit` that they still wait for, directly or through others."""
    statement = """WITH RECURSIVE above (id) AS (
        SELECT parent FROM flask_jobs.dependencies WHERE child = ANY(:ids)
        UNION SELECT parent FROM above JOIN flask_jobs.dependencies ON child = above.id
    ) SELECT id FROM above LIMIT :limit"""
    return [*ids, *db.column(statement, ids=list(ids), limit=limit)]


def _is_met(follower: RunRecord, ending: str) -> bool:
    return ending == Stage.SUCCEEDED or follower.option("when") == "finished"


def _cancel_for(prerequisite: str, stage: str) -> Event:
    return Cancel(f"It was to start after run {prerequisite}, which ended as {stage}.")


def _links_to(db: Transaction, ids: list[str]) -> list[Row]:
    """The unmet prerequisites of these runs, each with its follower and whether it exists."""
    return db.rows(
        """SELECT link.parent, child, EXISTS (SELECT 1 FROM flask_jobs.runs WHERE id = link.parent)
        FROM flask_jobs.dependencies AS link WHERE child = ANY(:ids)""",
        ids=ids,
    )
