"""Finding ready runs.

The index is entered lane by lane, so a backlog that this worker cannot take, however long, costs
it one step.
"""

from collections.abc import Mapping
from typing import NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.limits import CRASHES_BEFORE_ALONE
from flask_jobs.model.pauses import UNTIL_RESUMED
from flask_jobs.model.runs import Candidate, Lane
from flask_jobs.store import runs

_ORDER = "priority DESC, run_at, id"
# Only the index of keys has this order. Given `key = ...`, and one key that has most of the runs,
# PostgreSQL would look for the others by reading the whole lane.
_IN_KEY = f"AND key BETWEEN {{0}} AND {{0}} ORDER BY key, {_ORDER}"

_FIRST = f"(SELECT id FROM flask_jobs.runs WHERE {{}} ORDER BY lane, {_ORDER} LIMIT 1)".format
_AS_LANES = """SELECT lane, job, queue, shape, id, key, run_at, crashes, priority
    FROM flask_jobs.runs"""
_LANES = f"""
WITH RECURSIVE firsts (id) AS (
    SELECT {_FIRST("lane > :after")}
    UNION ALL
    SELECT {_FIRST("lane > run.lane")} FROM firsts JOIN flask_jobs.runs AS run ON run.id = firsts.id
)
{_AS_LANES} WHERE id IN (SELECT id FROM firsts)"""

# Each given lane is entered around its dead part. The lanes before it are found as above.
_LANES_FROM = f"""
WITH RECURSIVE given (name, at_priority, since, previous) AS (
    SELECT * FROM unnest(CAST(:names AS text[]), CAST(:priorities AS integer[]),
        CAST(:times AS float8[]), CAST(:previous AS text[]))
), others (id, until) AS (
    SELECT {_FIRST("lane > previous AND lane < given.name")}, given.name FROM given
    UNION ALL
    SELECT {_FIRST("lane > run.lane AND lane < until")}, until
    FROM others JOIN flask_jobs.runs AS run ON run.id = others.id
)
{_AS_LANES} WHERE id = ANY(ARRAY(SELECT id FROM others UNION ALL SELECT coalesce(
    {_FIRST("lane = given.name AND priority > at_priority")},
    {_FIRST("lane = given.name AND priority = at_priority AND run_at >= since")},
    {_FIRST("lane = given.name AND priority < at_priority")}) FROM given))"""

# A schedule's serial run waits while another of its runs is older or running. A backfill's run that
# has not begun counts as newer than all others. One that owns its key counts as older, or it and
# the run that it waited for would wait for each other.
_RANK = "(NOT {0}.owns_key, {0}.backfill AND {0}.claims = 0, unindexed({0}.id))".format
_IS_AHEAD = f"""other.schedule = run.schedule AND other.kept_until IS NULL
    AND other.finished_at IS NULL AND other.serial
    AND (unindexed(other.stage) = 'running' OR {_RANK("other")} < {_RANK("run")})"""
_IS_NEXT_OF_SCHEDULE = f"""(NOT serial OR NOT EXISTS
    (SELECT 1 FROM flask_jobs.runs AS other WHERE {_IS_AHEAD}))"""

_CANDIDATES = f"""SELECT -priority, run_at, id, lane, key, claims FROM flask_jobs.runs AS run
WHERE {_IS_NEXT_OF_SCHEDULE}
AND (start_by IS NULL OR start_by > :now OR started_at IS NOT NULL)
AND (deadline IS NULL OR deadline > :now)"""

_FIRST_OF_NEXT_KEY = f"""SELECT id FROM flask_jobs.runs WHERE lane = :lane AND key > {{}}
    ORDER BY key, {_ORDER} LIMIT 1"""
_KEYS = f"""
WITH RECURSIVE firsts (key, id) AS (
    SELECT key, id FROM flask_jobs.runs WHERE id = ({_FIRST_OF_NEXT_KEY.format(":after")})
    UNION ALL
    SELECT run.key, run.id FROM firsts
    JOIN flask_jobs.runs AS run ON run.id = ({_FIRST_OF_NEXT_KEY.format("firsts.key")})
)
SELECT key, id FROM firsts LIMIT :limit"""


def lanes(db: Transaction, after: str = "") -> list[Lane]:
    return [Lane._make(row) for row in db.rows(_LANES, after=after)]


def lanes_from(db: Transaction, fronts: Mapping[str, tuple[int, float]]) -> list[Lane]:
    """On PostgreSQL: `lanes`, passing over the runs of these lanes and priorities before a time."""
    names = ["", *sorted(fronts)]
    rows = db.rows(
        _LANES_FROM,
        names=names[1:],
        priorities=[fronts[name][0] for name in names[1:]],
        times=[fronts[name][1] for name in names[1:]],
        previous=names[:-1],
    )
    return [*map(Lane._make, rows), *lanes(db, after=names[-1])]


def to_come(db: Transaction) -> list[tuple[Lane, int]]:
    """The lanes that later and blocked runs will join, each with their number. This reads them all.

    Events that are held for a listener are left out.
    """
    rows = db.rows(
        """SELECT job, queue, shape, min(id), min(run_at), count(*) FROM flask_jobs.runs AS waiting
        WHERE stage IN ('later', 'blocked') AND NOT EXISTS
        (SELECT 1 FROM flask_jobs.holds WHERE run = waiting.id AND kind = 'listener')
        GROUP BY job, queue, shape"""
    )
    return [
        (Lane("", job, queue, shape, first_id, None, run_at, crashes=0, priority=0), count)
        for job, queue, shape, first_id, run_at, count in rows
    ]


def depth(db: Transaction, lane: str, cap: int) -> int:
    """How many runs are in a lane, counted no further than `cap`."""
    return int(
        db.value(
            """SELECT count(*) FROM
            (SELECT 1 FROM flask_jobs.runs WHERE lane = :lane LIMIT :cap) AS counted""",
            lane=lane,
            cap=cap,
        )
    )


def front(
    db: Transaction, lane: str, limit: int, key: str | None = None, *, from_rank: int | None = None
) -> list[Candidate]:
    """Lock the first runs of a lane, or of one key in it, that nobody else has."""
    up_to_priority = "" if from_rank is None else "AND priority <= :top"
    condition = f"{up_to_priority} {_in_order(key)}"
    return _lock_first(db, condition, lane=lane, key=key, top=-(from_rank or 0), limit=limit)


def front_from(db: Transaction, lane: Lane, limit: int) -> list[Candidate]:
    """Like `front`, entering the lane at the run that has just been found to be its first."""
    condition = f"AND priority = :top AND run_at >= :run_at {_in_order(None)}"
    values = {"lane": lane.lane, "top": lane.priority, "run_at": lane.run_at}
    found = _lock_first(db, condition, limit=limit, **values)
    if left := limit - len(found):
        found += front(db, lane.lane, left, from_rank=1 - lane.priority)
    return found


def first_of(db: Transaction, in_lanes: list[Lane], key: str) -> str | None:
    """The first run of a key in any of these lanes, even if somebody else has it locked."""
    statement = f"""SELECT -priority, run_at, id FROM flask_jobs.runs AS run
        WHERE lane = :lane AND {_IS_NEXT_OF_SCHEDULE} {_in_order(key)} LIMIT 1"""
    fitting = [lane.lane for lane in in_lanes if bool(lane.first_key) == bool(key)]
    firsts = [row for lane in fitting for row in db.rows(statement, lane=lane, key=key)]
    return min(firsts)[-1] if firsts else None


def among(db: Transaction, ids: list[str]) -> list[Candidate]:
    """Lock those of these runs that are still ready, and that nobody else has."""
    rows = db.rows(
        f"""{_CANDIDATES} AND id = ANY(:ids) AND unindexed(stage) = 'ready'
        FOR NO KEY UPDATE SKIP LOCKED""",
        now=db.now,
        ids=ids,
    )
    return [Candidate._make(row) for row in rows]


def ahead_of(db: Transaction, run_id: str, limit: int) -> list[str]:
    """The runs of its schedule that a serial run has to wait for."""
    statement = f"""SELECT other.id FROM flask_jobs.runs AS run
        JOIN flask_jobs.runs AS other ON {_IS_AHEAD} WHERE run.id = :id LIMIT :limit"""
    return sorted(db.column(statement, id=run_id, limit=limit))


def ready_slots(db: Transaction, in_lanes: list[str]) -> list[str]:
    """The oldest runs of slots that are next in their schedule, wherever in these lanes."""
    return db.column(
        f"""SELECT id FROM flask_jobs.runs AS run WHERE stage = 'ready' AND slot IS NOT NULL
        AND unindexed(lane) = ANY(:lanes) AND crashes < :crashes AND NOT backfill
        AND {_IS_NEXT_OF_SCHEDULE} ORDER BY slot LIMIT 20""",
        lanes=in_lanes,
        crashes=CRASHES_BEFORE_ALONE,
    )


def keys(db: Transaction, lane: str, after: str, limit: int) -> dict[str, str]:
    """The keys of a lane in order, each with the id of its first run, at one index step each."""
    return dict(db.rows(_KEYS, lane=lane, after=after, limit=limit))


def last_key(db: Transaction, lane: str) -> str:
    statement = "SELECT key FROM flask_jobs.runs WHERE lane = :lane AND key IS NOT NULL"
    return str(db.value(f"{statement} ORDER BY key DESC LIMIT 1", lane=lane) or "")


def newest_keys(db: Transaction, lane: str, limit: int) -> list[str]:
    """Those of the last runs of a lane."""
    statement = "SELECT key FROM flask_jobs.runs WHERE lane = :lane"
    order = "priority, run_at DESC, id DESC"
    return db.column(f"{statement} ORDER BY {order} LIMIT :limit", lane=lane, limit=limit)


def firsts_of_keys(db: Transaction, lane: str, of_keys: list[str]) -> list[str]:
    """The id of the first run of each key that has one."""
    found = db.column(
        f"""SELECT (SELECT id FROM flask_jobs.runs
            WHERE lane = :lane {_IN_KEY.format("given.value")} LIMIT 1)
        FROM unnest(CAST(:keys AS text[])) AS given (value)""",
        lane=lane,
        keys=of_keys,
    )
    return list(filter(None, found))


def _lock_first(db: Transaction, condition: str, /, **values: object) -> list[Candidate]:
    rows = db.rows(
        f"{_CANDIDATES} AND lane = :lane {condition} LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED",
        now=db.now,
        **values,
    )
    return [Candidate._make(row) for row in rows]


def _in_order(key: str | None) -> str:
    """The end of a query for the runs of a lane, or for those of `:key` in it."""
    return _IN_KEY.format(":key") if key else f"ORDER BY {_ORDER}"


# The one read that tells an idle worker whether, and when, there is anything to do.


class NextDue(NamedTuple):
    now: float
    next_slot: float | None
    next_later: float | None
    next_expiry: float | None
    next_deadline: float | None
    next_rate_opening: float | None
    next_resume: float | None
    mode: str | None
    """The mode that an operator has switched to."""
    has_fan_outs: bool

    @property
    def next_change(self) -> float | None:
        """When a run comes due, expires, or reaches its deadline."""
        times = (self.next_later, self.next_expiry, self.next_deadline)
        return min(filter(None, times), default=None)

    @property
    def next_at(self) -> float | None:
        times = (self.next_slot, self.next_change, self.next_rate_opening, self.next_resume)
        return min((at for at in times if at is not None), default=None)


def next_due(db: Transaction, fireable: list[str], postponed: list[str]) -> NextDue:
    """`fireable` are the values of a schedule's `needs` that the caller can fire."""
    [row] = db.rows(
        f"""SELECT
        (SELECT next_at FROM flask_jobs.schedules
            WHERE next_at IS NOT NULL AND NOT retired AND needs = ANY(:fireable)
            AND NOT (name = ANY(:postponed)) ORDER BY next_at LIMIT 1),
        (SELECT min(run_at) FROM flask_jobs.runs WHERE stage = 'later'),
        (SELECT min(start_by) FROM flask_jobs.runs WHERE {runs.UNSTARTED_WITH_EXPIRY}),
        (SELECT deadline FROM flask_jobs.runs WHERE {runs.QUEUED_WITH_DEADLINE}
            ORDER BY deadline LIMIT 1),
        (SELECT min(expires_at) FROM flask_jobs.rate_uses WHERE expires_at > :now),
        (SELECT min(until) FROM flask_jobs.pauses WHERE until > :now AND until < {UNTIL_RESUMED}),
        (SELECT value FROM flask_jobs.marks WHERE name = 'mode'),
        EXISTS (SELECT 1 FROM flask_jobs.fan_outs)""",
        fireable=fireable,
        postponed=postponed,
        now=db.now,
    )
    return NextDue(db.now, *row)
