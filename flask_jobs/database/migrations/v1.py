"""Format 1."""


def _index(name: str, table: str, columns: str, where: str = "", *, unique: bool = False) -> str:
    return (
        f"CREATE {'UNIQUE ' * unique}INDEX flask_jobs_{table}_{name} "
        f"ON flask_jobs.{table} ({columns}){f' WHERE {where}' if where else ''}"
    )


STATEMENTS = [
    # Large values come last, so that SQLite can read the others without them.
    """CREATE TABLE flask_jobs.runs (
        id text COLLATE "C" NOT NULL PRIMARY KEY,
        job text COLLATE "C" NOT NULL,
        shape text NOT NULL,
        queue text COLLATE "C" NOT NULL DEFAULT 'default',
        priority integer NOT NULL DEFAULT 0,
        stage text COLLATE "C" NOT NULL DEFAULT 'ready',
        lane text COLLATE "C" GENERATED ALWAYS AS (
            CASE WHEN stage = 'ready' THEN job || '\t' || queue || '\t' || shape
                || CASE WHEN key IS NULL THEN '' ELSE '\tkeyed' END END
        ) STORED,
        enqueued_at double precision NOT NULL,
        run_at double precision NOT NULL,
        name text,
        category text,
        key text COLLATE "C",
        keep double precision,
        site text,
        sensitive boolean NOT NULL DEFAULT false,
        fingerprint text,
        waiting_for integer NOT NULL DEFAULT 0,
        followed boolean NOT NULL DEFAULT false,
        schedule text COLLATE "C",
        event text,
        slot double precision,
        previous_slot double precision,
        next_slot double precision,
        missed bigint NOT NULL DEFAULT 0,
        serial boolean NOT NULL DEFAULT false,
        retry text,
        attempt integer NOT NULL DEFAULT 0,
        forgiven integer NOT NULL DEFAULT 0,
        claims integer NOT NULL DEFAULT 0,
        crashes integer NOT NULL DEFAULT 0,
        worker text,
        ahead boolean NOT NULL DEFAULT false,
        at_most_once boolean NOT NULL DEFAULT false,
        cancel_requested boolean NOT NULL DEFAULT false,
        started_at double precision,
        finished_at double precision,
        expires_at double precision,
        message_count bigint NOT NULL DEFAULT 0,
        progress text,
        error text,
        arguments text NOT NULL,
        meta text,
        result text,
        checkpoint text
    )""",
    # Only ready runs have a lane, so history and future runs never slow a claim.
    _index("ready", "runs", "lane, priority DESC, run_at, id", "lane IS NOT NULL"),
    _index(
        "ready_by_key",
        "runs",
        "lane, key, priority DESC, run_at, id",
        "lane IS NOT NULL AND key IS NOT NULL",
    ),
    _index("later", "runs", "stage, run_at", "stage = 'later'"),
    _index("expiring", "runs", "expires_at", "expires_at IS NOT NULL"),
    _index("held_name", "runs", "name", "name IS NOT NULL AND finished_at IS NULL", unique=True),
    _index("fingerprint", "runs", "fingerprint", "fingerprint IS NOT NULL", unique=True),
    _index("open", "runs", "schedule, finished_at", "schedule IS NOT NULL AND finished_at IS NULL"),
    _index(
        "kept",
        "runs",
        "schedule, finished_at, id",
        "schedule IS NOT NULL AND expires_at IS NULL AND finished_at IS NOT NULL",
    ),
    # One for each filter of a list.
    _index("by_stage", "runs", "stage, id"),
    _index("by_job", "runs", "job, id"),
    _index("by_queue", "runs", "queue, id", "queue <> 'default'"),
    _index("by_name", "runs", "name, id", "name IS NOT NULL"),
    _index("by_category", "runs", "category, id", "category IS NOT NULL"),
    _index("by_schedule", "runs", "schedule, id", "schedule IS NOT NULL"),
    """CREATE TABLE flask_jobs.attempts (
        run text COLLATE "C" NOT NULL,
        claim integer NOT NULL,
        number integer NOT NULL,
        worker text,
        started_at double precision NOT NULL,
        finished_at double precision NOT NULL,
        ending text NOT NULL,
        error text,
        traceback text,
        PRIMARY KEY (run, claim)
    )""",
    """CREATE TABLE flask_jobs.messages (
        run text COLLATE "C" NOT NULL,
        number bigint NOT NULL,
        at double precision NOT NULL,
        kind text NOT NULL,
        level text NOT NULL,
        text text NOT NULL,
        data text,
        PRIMARY KEY (run, number)
    )""",
    """CREATE TABLE flask_jobs.dependencies (
        parent text COLLATE "C" NOT NULL,
        child text COLLATE "C" NOT NULL,
        PRIMARY KEY (parent, child)
    )""",
    _index("by_child", "dependencies", "child"),
    """CREATE TABLE flask_jobs.rate_uses (
        job text NOT NULL,
        key text NOT NULL,
        expires_at double precision NOT NULL
    )""",
    _index("by_key", "rate_uses", "job, key, expires_at"),
    _index("expiring", "rate_uses", "expires_at"),
    """CREATE TABLE flask_jobs.tallies (
        minute bigint NOT NULL,
        shard integer NOT NULL,
        succeeded bigint NOT NULL,
        failed bigint NOT NULL,
        cancelled bigint NOT NULL,
        skipped bigint NOT NULL,
        PRIMARY KEY (minute, shard)
    )""",
    """CREATE TABLE flask_jobs.schedules (
        name text COLLATE "C" NOT NULL PRIMARY KEY,
        release text,
        retired boolean NOT NULL,
        anchor double precision NOT NULL,
        next_at double precision,
        last_slot double precision,
        moved_at double precision NOT NULL,
        untrimmed boolean NOT NULL,
        job text NOT NULL,
        title text,
        event text,
        on_start boolean NOT NULL,
        needs text NOT NULL,
        declared text,
        edits text NOT NULL
    )""",
    _index("due", "schedules", "next_at", "next_at IS NOT NULL AND NOT retired"),
    _index("by_job", "schedules", "job, name"),
    _index("by_event", "schedules", "event, name", "event IS NOT NULL"),
    _index("moved", "schedules", "moved_at"),
    _index("declared", "schedules", "name", "release IS NOT NULL"),
    _index("on_start", "schedules", "name", "on_start"),
    _index("untrimmed", "schedules", "name", "untrimmed"),
    """CREATE TABLE flask_jobs.workers (
        id text NOT NULL PRIMARY KEY,
        host text NOT NULL,
        pid integer NOT NULL,
        kind text NOT NULL,
        activity text NOT NULL,
        release text NOT NULL,
        queues text,
        threads integer NOT NULL,
        abandoned integer NOT NULL,
        lease double precision NOT NULL,
        started_at double precision NOT NULL,
        seen_at double precision NOT NULL
    )""",
    """CREATE TABLE flask_jobs.releases (
        id text NOT NULL PRIMARY KEY,
        born_at double precision NOT NULL,
        seen_at double precision NOT NULL,
        jobs text NOT NULL,
        schedules text NOT NULL
    )""",
    """CREATE TABLE flask_jobs.marks (
        name text NOT NULL PRIMARY KEY,
        value text NOT NULL,
        expires_at double precision
    )""",
    _index("expiring", "marks", "expires_at", "expires_at IS NOT NULL"),
]
