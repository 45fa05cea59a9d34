"""Format 3. The records in `flask_jobs.model` say what the columns mean.

Each table that changes is made anew, and filled from the old one. Runs, schedules, steps and
workers each lack a column that earlier releases name, so a process of theirs can use none of them.
"""

import hashlib
import json
from typing import Any, NamedTuple

from flask_jobs.database.transaction import Transaction
from flask_jobs.model.values import codec


class _Table(NamedTuple):
    former: str | None
    """The table of format 2 that it replaces. While it is filled, that is called `old_…`."""
    columns: str
    indexes: dict[str, str]


_ENDED = "('succeeded', 'failed', 'cancelled', 'skipped')"

_TABLES = {
    # Large values come last, so that SQLite can read the others without them.
    "runs": _Table(
        "runs",
        """id text COLLATE "C" NOT NULL PRIMARY KEY,
        job text COLLATE "C" NOT NULL,
        shape text NOT NULL,
        queue text COLLATE "C" NOT NULL DEFAULT 'default',
        priority integer NOT NULL DEFAULT 0,
        stage text COLLATE "C" NOT NULL DEFAULT 'ready',
        lane text COLLATE "C" GENERATED ALWAYS AS (
            CASE WHEN stage = 'ready' THEN job || '\t' || queue || '\t' || shape
                || CASE WHEN key IS NULL THEN '' ELSE '\tkeyed' END
                || CASE WHEN crashes < 2 THEN '' ELSE '\t' || id END END
        ) STORED,
        enqueued_at double precision NOT NULL,
        run_at double precision NOT NULL,
        start_by double precision,
        deadline double precision,
        name text,
        category text,
        key text COLLATE "C",
        site text,
        sensitive boolean NOT NULL DEFAULT false,
        fingerprint text,
        once text,
        retry text,
        options text,
        parent text COLLATE "C",
        parent_step integer,
        schedule text COLLATE "C",
        event text,
        slot double precision,
        previous_slot double precision,
        next_slot double precision,
        missed bigint NOT NULL DEFAULT 0,
        serial boolean NOT NULL DEFAULT false,
        backfill boolean NOT NULL DEFAULT false,
        attempt integer NOT NULL DEFAULT 0,
        forgiven integer NOT NULL DEFAULT 0,
        depth integer NOT NULL DEFAULT 0,
        round integer NOT NULL DEFAULT 0,
        claims integer NOT NULL DEFAULT 0,
        crashes integer NOT NULL DEFAULT 0,
        worker text,
        ahead boolean NOT NULL DEFAULT false,
        at_most_once boolean NOT NULL DEFAULT false,
        counters text,
        owns_key boolean NOT NULL DEFAULT false,
        cancel_requested boolean NOT NULL DEFAULT false,
        at_step integer,
        started_at double precision,
        began_at double precision,
        worked double precision NOT NULL DEFAULT 0,
        reported_at double precision,
        retried_at double precision,
        finished_at double precision,
        kept_for double precision,
        kept_until double precision,
        failure text COLLATE "C",
        error_digest text COLLATE "C",
        message_count bigint NOT NULL DEFAULT 0,
        progress text,
        error text,
        arguments text NOT NULL,
        meta text,
        result text,
        checkpoint text,
        CONSTRAINT stage_fits_end CHECK (CASE WHEN finished_at IS NULL
            THEN (stage = 'ready' OR stage = 'running' OR stage = 'later' OR stage = 'blocked')
                AND kept_until IS NULL AND result IS NULL
            ELSE fingerprint IS NULL AND (stage = 'succeeded' OR result IS NULL
                AND (stage = 'failed' OR stage = 'cancelled' OR stage = 'skipped')) END),
        CONSTRAINT running_is_claimed CHECK (stage <> 'running' OR worker IS NOT NULL
            AND started_at IS NOT NULL AND fingerprint IS NULL AND at_step IS NULL)""",
        {
            # Only ready runs have a lane, so history and future runs never slow a claim.
            "ready": "(lane, priority DESC, run_at, id) WHERE lane IS NOT NULL",
            "ready_by_key": """(lane, key, priority DESC, run_at, id)
                WHERE lane IS NOT NULL AND key IS NOT NULL""",
            "ready_slots": "(stage, slot) WHERE stage = 'ready' AND slot IS NOT NULL",
            "later": "(stage, run_at) WHERE stage = 'later'",
            "expiring": """(start_by)
                WHERE start_by IS NOT NULL AND started_at IS NULL AND finished_at IS NULL""",
            "with_deadline": "(deadline) WHERE deadline IS NOT NULL AND finished_at IS NULL",
            "owning_key": "(key, id) WHERE owns_key AND finished_at IS NULL",
            "holding_up": "(next_slot) WHERE serial AND claims > 0 AND finished_at IS NULL",
            "gathered": "(parent_step, parent, id) WHERE parent_step IS NOT NULL",
            "kept": "(kept_until) WHERE kept_until IS NOT NULL",
            # Those that are unfinished, and those that go by their schedule's `keep_last`.
            "kept_by_schedule": """(schedule, finished_at, id)
                WHERE schedule IS NOT NULL AND kept_until IS NULL""",
            "unique_name": "(name) WHERE name IS NOT NULL AND finished_at IS NULL",
            "unique_fingerprint": "(fingerprint) WHERE fingerprint IS NOT NULL",
            "unique_once": "(once) WHERE once IS NOT NULL",
            # One for each filter of a list.
            "by_stage": "(stage, id)",
            "by_job": "(job, id)",
            "by_queue": "(queue, id) WHERE queue <> 'default'",
            "by_name": "(name, id) WHERE name IS NOT NULL",
            "by_category": "(category, id) WHERE category IS NOT NULL",
            "by_schedule": "(schedule, id) WHERE schedule IS NOT NULL",
            "by_key": "(key, id) WHERE key IS NOT NULL",
            "by_parent": "(parent, id) WHERE parent IS NOT NULL",
            "by_failure": "(stage, failure, id, error_digest) WHERE stage = 'failed'",
        },
    ),
    "holds": _Table(
        "dependencies",
        """run text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        ref text COLLATE "C" NOT NULL,
        PRIMARY KEY (run, kind, ref)""",
        {"by_ref": "(ref, run, kind)", "of_listeners": "(ref) WHERE kind = 'listener'"},
    ),
    "steps": _Table(
        "steps",
        """run text COLLATE "C" NOT NULL,
        number integer NOT NULL,
        kind text NOT NULL,
        name text NOT NULL,
        occurrence integer NOT NULL,
        state text NOT NULL,
        started_at double precision NOT NULL,
        finished_at double precision,
        until double precision,
        inside integer,
        round integer NOT NULL DEFAULT 0,
        follows_timeout boolean NOT NULL DEFAULT false,
        position integer,
        elapsed double precision NOT NULL DEFAULT 0,
        tries integer NOT NULL,
        last_begun integer NOT NULL,
        children integer NOT NULL,
        marker text,
        marker_database text,
        error text,
        traceback text,
        checkpoint text,
        result text,
        PRIMARY KEY (run, number)""",
        {},
    ),
    "subjects": _Table(
        None,
        """run text COLLATE "C" NOT NULL PRIMARY KEY,
        subject text COLLATE "C" NOT NULL,
        may_undo boolean NOT NULL,
        is_outdated boolean NOT NULL""",
        {"by_subject": "(subject)"},
    ),
    "receipts": _Table(
        None,
        """run text COLLATE "C" NOT NULL,
        topic text NOT NULL,
        once text NOT NULL,
        PRIMARY KEY (run, topic, once)""",
        {},
    ),
    "pauses": _Table(
        None,
        """scope text NOT NULL,
        name text NOT NULL,
        key text NOT NULL,
        until double precision NOT NULL,
        aliases text NOT NULL,
        PRIMARY KEY (key, scope, name)""",
        {"ending": "(until)"},
    ),
    "stale_markers": _Table(
        None, "database text NOT NULL, id text NOT NULL, PRIMARY KEY (database, id)", {}
    ),
    "schedules": _Table(
        "schedules",
        """name text COLLATE "C" NOT NULL PRIMARY KEY,
        release text,
        retired boolean NOT NULL,
        anchor double precision NOT NULL,
        next_at double precision,
        last_slot double precision,
        moved_at double precision NOT NULL,
        succeeded_at double precision,
        untrimmed boolean NOT NULL,
        job text NOT NULL,
        title text,
        listens_to text,
        on_start boolean NOT NULL,
        is_expected boolean NOT NULL,
        needs text NOT NULL,
        declared text,
        edits text NOT NULL""",
        {
            "due": "(next_at) WHERE next_at IS NOT NULL AND NOT retired",
            "by_job": "(job, name)",
            "listening": "(listens_to, name) WHERE listens_to IS NOT NULL",
            "moved": "(moved_at)",
            "declared": "(name) WHERE release IS NOT NULL",
            "on_start": "(name) WHERE on_start",
            "expected": "(name) WHERE is_expected",
            "untrimmed": "(name) WHERE untrimmed",
        },
    ),
    "workers": _Table(
        "workers",
        """id text NOT NULL PRIMARY KEY,
        host text NOT NULL,
        pid integer NOT NULL,
        kind text NOT NULL,
        activity text NOT NULL,
        release text NOT NULL,
        queues text,
        reserved_queues text NOT NULL,
        queue_threads text NOT NULL,
        threads integer NOT NULL,
        abandoned integer NOT NULL,
        blocked_by text,
        lease double precision NOT NULL,
        started_at double precision NOT NULL,
        seen_at double precision NOT NULL,
        moved_at double precision""",
        {},
    ),
    "rate_uses": _Table(
        "rate_uses",
        """counter text NOT NULL,
        key text NOT NULL,
        expires_at double precision NOT NULL,
        starts integer NOT NULL,
        PRIMARY KEY (counter, key, expires_at)""",
        {"expiring": "(expires_at)"},
    ),
}

# Format 2 stored a large gather in parts. One that was cut off is made anew by its next attempt.
_CUT_OFF_CHILDREN = """SELECT child.id FROM flask_jobs.old_steps AS step
    JOIN flask_jobs.old_runs AS child ON child.parent = step.run AND child.parent_step = step.number
    WHERE step.state = 'preparing'"""
_WITHOUT_CUT_OFF_GATHERS = [
    *(
        f"DELETE FROM flask_jobs.{table} WHERE {column} IN ({_CUT_OFF_CHILDREN})"
        for table, column in [
            *((table, "run") for table in ("attempts", "messages", "notifications", "fan_outs")),
            *[("old_dependencies", "child"), ("old_steps", "run"), ("old_runs", "id")],
        ]
    ),
    "DELETE FROM flask_jobs.old_steps WHERE state = 'preparing'",
]

_WAITS = """flask_jobs.old_runs AS run JOIN flask_jobs.old_steps AS step
    ON step.run = run.id AND step.number = run.at_step AND run.stage = 'blocked'"""
_HOLDS = [
    f"""SELECT run.id, CASE WHEN run.options LIKE '%"when":%' THEN 'end' ELSE 'success' END,
        link.parent
    FROM flask_jobs.old_dependencies AS link JOIN flask_jobs.old_runs AS run ON run.id = link.child
    WHERE run.stage = 'blocked' AND run.waiting_for > 0 OR run.stage IN {_ENDED}""",
    f"SELECT run.id, 'topic', step.name FROM {_WAITS} WHERE step.kind = 'wait_for'",
    f"""SELECT run.id, 'end', child.id FROM {_WAITS} JOIN flask_jobs.old_runs AS child
    ON child.parent = run.id AND child.parent_step = step.number AND child.finished_at IS NULL""",
    f"""SELECT run.id, 'fan-out', fan_out.id FROM {_WAITS} JOIN flask_jobs.fan_outs AS fan_out
    ON fan_out.run = run.id AND fan_out.action = 'retry children' WHERE step.kind = 'gather'""",
    """SELECT id, 'listener', schedule FROM flask_jobs.old_runs
    WHERE stage = 'blocked' AND event IS NOT NULL AND claims = 0""",
]

_SHAPE_MARK = "255,format 2,"
"""With the name of a parameter and a comma, it kept the workers of format 1 from a run."""
_MARKED = f"substr(shape, {len(_SHAPE_MARK) + 1})"
_RUNS_KEPT_AS_THEY_ARE = """id, job, queue, priority, enqueued_at, run_at, start_by, name, category,
    key, site, sensitive, fingerprint, retry, options, parent, parent_step, schedule, event, slot,
    previous_slot, next_slot, missed, serial, attempt, forgiven, claims, crashes, worker, ahead,
    at_most_once, cancel_requested, started_at, reported_at, retried_at, finished_at,
    message_count, progress, error, arguments, meta, result, checkpoint"""
_RUNS_CHANGED = {
    "shape": f"""CASE WHEN shape LIKE '{_SHAPE_MARK}%'
        THEN substr({_MARKED}, strpos({_MARKED}, ',') + 1) ELSE shape END""",
    # Such as a child that only waited for its gather to release it. A worker makes it ready.
    "stage": """CASE WHEN stage = 'blocked' AND NOT EXISTS
        (SELECT 1 FROM flask_jobs.holds WHERE run = old.id) THEN 'later' ELSE stage END""",
    "at_step": "CASE WHEN stage <> 'running' THEN at_step END",  # Format 1 did not clear it.
    "owns_key": "coalesce(holds_key, false)",
    "kept_for": "keep",
    "kept_until": "expires_at",
}

_STEPS_KEPT_AS_THEY_ARE = """run, number, kind, name, started_at, finished_at, until,
    children, error, result"""
_STEPS_CHANGED = {
    # Format 2 called a failed step again unless it was `caught`. A job could also go on from one
    # that had raised `Fail`, and must keep to that path. Then its run has no error from that step.
    "state": """CASE WHEN state = 'caught' THEN 'failed' WHEN state <> 'failed' THEN state
        WHEN EXISTS (SELECT 1 FROM flask_jobs.old_steps WHERE run = old.run AND number > old.number)
        THEN CASE WHEN EXISTS (SELECT 1 FROM flask_jobs.old_runs WHERE id = old.run
            AND (strpos(error, old.error) > 0 AND error LIKE 'StepFailed:%'
                OR error LIKE 'ExceptionGroup:%')) THEN 'retrying' ELSE 'failed' END
        WHEN EXISTS (SELECT 1 FROM flask_jobs.old_runs WHERE id = old.run AND stage = 'failed')
        THEN 'failed' ELSE 'retrying' END""",
    "occurrence": "turn",
    "tries": "CASE WHEN state = 'failed' THEN 1 ELSE 0 END",
    "last_begun": "CASE WHEN state = 'failed' THEN number ELSE 0 END",
}

_SCHEDULES_KEPT_AS_THEY_ARE = """name, release, retired, anchor, next_at, last_slot, moved_at,
    succeeded_at, untrimmed, job, title, on_start, declared, edits"""
_SCHEDULES_CHANGED = {
    "needs": "CASE WHEN needs LIKE '#2 %' THEN substr(needs, 4) ELSE needs END",
    "is_expected": "false",
}


def migrate(db: Transaction) -> None:
    replaced = [table.former for table in _TABLES.values() if table.former]
    for former in replaced:
        db.rename_table(former, f"old_{former}")
    for name, table in _TABLES.items():
        db.rows(f"CREATE TABLE flask_jobs.{name} ({table.columns})")
        db.copy_grants(f"old_{table.former or 'runs'}", name)
    _fill(db)
    for former in replaced:
        db.rows(f"DROP TABLE flask_jobs.old_{former}")
    db.rows("DROP TABLE flask_jobs.tallies")
    for name, table in _TABLES.items():
        for index, on in table.indexes.items():
            kind = "UNIQUE INDEX" if index.startswith("unique_") else "INDEX"
            db.rows(f"CREATE {kind} flask_jobs_{name}_{index} ON flask_jobs.{name} {on}")


def run_in_outbox(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a run that format 2 has left in an outbox, as format 3 has them."""
    renamed = {"keep": "kept_for", "expires_at": "kept_until"}
    fields = {renamed.get(name, name): value for name, value in fields.items()}
    if fields["shape"].startswith(_SHAPE_MARK):
        fields["shape"] = fields["shape"].removeprefix(_SHAPE_MARK).partition(",")[2]
    return fields


def _fill(db: Transaction) -> None:
    if db.rows("SELECT 1 FROM flask_jobs.old_steps WHERE state = 'preparing'"):
        for statement in _WITHOUT_CUT_OFF_GATHERS:
            db.rows(statement)
    db.rows("DELETE FROM flask_jobs.fan_outs WHERE action IN ('start children', 'delete children')")
    db.rows(
        """ALTER TABLE flask_jobs.fan_outs ADD COLUMN last text COLLATE "C" NOT NULL DEFAULT '~'"""
    )
    db.rows(f"INSERT INTO flask_jobs.holds (run, kind, ref) {' UNION ALL '.join(_HOLDS)}")
    _copy(db, "runs", _RUNS_KEPT_AS_THEY_ARE, _RUNS_CHANGED)
    _copy(db, "steps", _STEPS_KEPT_AS_THEY_ARE, _STEPS_CHANGED)
    db.rows("UPDATE flask_jobs.steps SET finished_at = NULL WHERE state = 'retrying'")
    db.rows("ALTER TABLE flask_jobs.messages ADD COLUMN attempt integer")
    db.rows("ALTER TABLE flask_jobs.messages ADD COLUMN step text")
    _copy(db, "schedules", _SCHEDULES_KEPT_AS_THEY_ARE, _SCHEDULES_CHANGED)
    _fill_columns_from_fields(db)
    _copy(
        db,
        "workers",
        """id, host, pid, kind, activity, release, queues, reserved_queues, queue_threads, threads,
        abandoned, blocked_by, lease, started_at, seen_at, moved_at""",
    )
    _fill_rate_uses(db)
    _fill_pauses(db)
    # Format 1 counted runs without their jobs, queues or times.
    for ending in ("succeeded", "failed", "cancelled", "skipped"):
        db.rows(
            f"""INSERT INTO flask_jobs.stats
            (span, minute, shard, job, queue, measure, bucket, runs, seconds)
            SELECT 0, minute, 0, '', '', '{ending}', -1, sum({ending}), 0 FROM flask_jobs.tallies
            WHERE {ending} > 0 GROUP BY minute"""
        )
    db.rows("DELETE FROM flask_jobs.marks WHERE name = 'unfinished migration 2'")


def _copy(db: Transaction, table: str, kept: str, changed: dict[str, str] | None = None) -> None:
    changed = changed or {}
    db.rows(
        f"""INSERT INTO flask_jobs.{table} ({", ".join([kept, *changed])})
        SELECT {", ".join([kept, *changed.values()])} FROM flask_jobs.old_{table} AS old"""
    )


def _fill_rate_uses(db: Transaction) -> None:
    old = "SELECT job, key, expires_at, count(*) FROM flask_jobs.old_rate_uses GROUP BY 1, 2, 3"
    rows = [
        (job, key and hashlib.sha256(key.encode()).hexdigest()[:24], *rest)
        for job, key, *rest in db.rows(old)
    ]
    db.insert("rate_uses", ("counter", "key", "expires_at", "starts"), rows)


def _fill_pauses(db: Transaction) -> None:
    """Format 2 had them all in one value."""
    stored = db.value("DELETE FROM flask_jobs.marks WHERE name = 'pauses' RETURNING value")
    old = codec.decode(stored) or {}
    paused = [("all", "")] * old.get("everything", False)
    paused += [(scope, name) for scope in ("queue", "job") for name in old.get(f"{scope}s", ())]
    ends = dict(old.get("resumed", ())) | dict.fromkeys(paused, 1e15)
    former = sorted(old.get("former_names", ()))
    rows = [
        (*pause, "", until, "\n".join(alias for alias, job in former if ("job", job) == pause))
        for pause, until in ends.items()
    ]
    db.insert("pauses", ("scope", "name", "key", "until", "aliases"), rows)


def _fill_columns_from_fields(db: Transaction) -> None:
    rows = []
    for name, declared, edits in db.rows("SELECT name, declared, edits FROM flask_jobs.schedules"):
        fields = json.loads(declared or "{}") | json.loads(edits)
        if fields.get("on") or fields.get("expect_within"):
            rows.append((name, fields.get("on"), bool(fields.get("expect_within"))))
    db.update("schedules", ("name", "listens_to", "is_expected"), rows)
