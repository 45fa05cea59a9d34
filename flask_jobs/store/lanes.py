"""Finding ready runs.

A lane is the ready runs of one job, queue and shape. The index is entered lane by lane, so a
backlog that this worker cannot take, however long, costs it one step.
"""

from collections.abc import Sequence

from flask_jobs.model.runs import Candidate, Lane
from flask_jobs.model.transitions import CRASHES_BEFORE_ALONE
from flask_jobs.store.transaction import Transaction

_ORDER = "priority DESC, run_at, id"

_LANES = f"""
WITH RECURSIVE firsts (id) AS (
    SELECT (SELECT id FROM flask_jobs.runs WHERE lane IS NOT NULL ORDER BY lane, {_ORDER} LIMIT 1)
    UNION ALL
    SELECT (SELECT id FROM flask_jobs.runs WHERE lane > run.lane ORDER BY lane, {_ORDER} LIMIT 1)
    FROM firsts JOIN flask_jobs.runs AS run ON run.id = firsts.id
)
SELECT lane, job, queue, shape, id, run_at, crashes FROM flask_jobs.runs
WHERE id IN (SELECT id FROM firsts)"""

# A schedule's serial run waits while another of its runs is older or running.
_HAS_ITS_TURN = """(NOT serial OR NOT EXISTS (
    SELECT 1 FROM flask_jobs.runs AS other
    WHERE other.schedule = run.schedule AND other.finished_at IS NULL AND other.serial
    AND (other.started_at IS NOT NULL AND other.stage || '' = 'running'
        OR other.id || '' < run.id)))"""

_CANDIDATES = f"""SELECT -priority, run_at, id, lane, key, claims FROM flask_jobs.runs AS run
WHERE {_HAS_ITS_TURN} AND crashes < :crashes"""

_KEYS = """
WITH RECURSIVE keys (key) AS (
    SELECT (SELECT min(key) FROM flask_jobs.runs WHERE lane = :lane AND key > :after)
    UNION ALL
    SELECT (SELECT min(key) FROM flask_jobs.runs WHERE lane = :lane AND key > keys.key)
    FROM keys WHERE keys.key IS NOT NULL
)
SELECT key FROM keys WHERE key IS NOT NULL LIMIT :limit"""


def lanes(db: Transaction) -> list[Lane]:
    return [Lane._make(row) for row in db.rows(_LANES)]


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


def front(db: Transaction, lane: str, limit: int, key: str | None = None) -> list[Candidate]:
    """Lock the first runs of a lane, or of one key in it ("" for none), that nobody else has.

    Runs that must go alone are left out.
    """
    of_key = {None: "", "": "AND key IS NULL"}.get(key, "AND key = :key")
    rows = db.rows(
        f"""{_CANDIDATES} AND lane = :lane {of_key}
        ORDER BY {_ORDER} LIMIT :limit FOR UPDATE SKIP LOCKED""",
        crashes=CRASHES_BEFORE_ALONE,
        lane=lane,
        key=key,
        limit=limit,
    )
    return [Candidate._make(row) for row in rows]


def only(db: Transaction, run_id: str) -> list[Candidate]:
    """Lock this run, if it is still ready and nobody else has it."""
    rows = db.rows(
        f"{_CANDIDATES} AND id = :id AND stage = 'ready' FOR UPDATE SKIP LOCKED",
        crashes=2**31 - 1,
        id=run_id,
    )
    return [Candidate._make(row) for row in rows]


def keys(db: Transaction, lane: str, after: str, limit: int) -> Sequence[str]:
    """The keys that have runs in a lane, in order, at one index step for each."""
    return db.column(_KEYS, lane=lane, after=after, limit=limit)
