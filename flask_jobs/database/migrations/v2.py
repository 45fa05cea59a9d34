"""Format 2."""

STATEMENTS = [
    "ALTER TABLE flask_jobs.version ADD COLUMN database_id text NOT NULL DEFAULT ''",
    # A worker of format 1 writes none of these columns, so the defaults describe it.
    "ALTER TABLE flask_jobs.workers ADD COLUMN reserved_queues text NOT NULL DEFAULT '[]'",
    "ALTER TABLE flask_jobs.workers ADD COLUMN format integer NOT NULL DEFAULT 1",
    "ALTER TABLE flask_jobs.workers ADD COLUMN moved_at double precision",
    "ALTER TABLE flask_jobs.workers ADD COLUMN blocked_by text",
    "ALTER TABLE flask_jobs.workers ADD COLUMN queue_threads text NOT NULL DEFAULT '{}'",
    "ALTER TABLE flask_jobs.runs ADD COLUMN reported_at double precision",
    "ALTER TABLE flask_jobs.runs ADD COLUMN options text",
    "ALTER TABLE flask_jobs.runs ADD COLUMN holds_key boolean",
    'ALTER TABLE flask_jobs.runs ADD COLUMN parent text COLLATE "C"',
    "ALTER TABLE flask_jobs.runs ADD COLUMN parent_step integer",
    "ALTER TABLE flask_jobs.runs ADD COLUMN at_step integer",
    "ALTER TABLE flask_jobs.runs ADD COLUMN start_by double precision",
    "ALTER TABLE flask_jobs.runs ADD COLUMN retried_at double precision",
    'ALTER TABLE flask_jobs.runs ADD COLUMN failure text COLLATE "C"',
    'ALTER TABLE flask_jobs.runs ADD COLUMN error_digest text COLLATE "C"',
    "ALTER TABLE flask_jobs.schedules ADD COLUMN succeeded_at double precision",
    """CREATE TABLE flask_jobs.stats (
        span integer NOT NULL,
        minute bigint NOT NULL,
        shard integer NOT NULL,
        job text COLLATE "C" NOT NULL,
        queue text COLLATE "C" NOT NULL,
        measure text COLLATE "C" NOT NULL,
        bucket integer NOT NULL,
        runs bigint NOT NULL,
        seconds double precision NOT NULL,
        PRIMARY KEY (span, minute, shard, job, queue, measure, bucket)
    )""",
    """CREATE TABLE flask_jobs.steps (
        run text COLLATE "C" NOT NULL,
        number integer NOT NULL,
        kind text NOT NULL,
        name text NOT NULL,
        turn integer NOT NULL,
        state text NOT NULL,
        started_at double precision NOT NULL,
        finished_at double precision,
        until double precision,
        children integer NOT NULL,
        succeeded integer NOT NULL,
        failed integer NOT NULL,
        cancelled integer NOT NULL,
        error text,
        result text,
        PRIMARY KEY (run, number)
    )""",
    """CREATE TABLE flask_jobs.notifications (
        id text COLLATE "C" NOT NULL,
        run text COLLATE "C" NOT NULL,
        topic text COLLATE "C" NOT NULL,
        at double precision NOT NULL,
        value text,
        PRIMARY KEY (run, topic, at, id)
    )""",
    """CREATE TABLE flask_jobs.fan_outs (
        id text COLLATE "C" NOT NULL,
        run text COLLATE "C" NOT NULL,
        action text NOT NULL,
        step integer NOT NULL,
        done_up_to text COLLATE "C" NOT NULL,
        added_at double precision NOT NULL,
        moved_at double precision NOT NULL,
        PRIMARY KEY (run, added_at, id)
    )""",
    "CREATE INDEX flask_jobs_fan_outs_by_turn ON flask_jobs.fan_outs (moved_at)",
    """CREATE INDEX flask_jobs_schedules_expected ON flask_jobs.schedules (name)
    WHERE coalesce(declared, '') || edits LIKE '%"expect_within":%'""",
    # Listeners that are paused, which have no `event`.
    """CREATE INDEX flask_jobs_schedules_paused_listeners ON flask_jobs.schedules (name)
    WHERE event IS NULL AND coalesce(declared, '') || edits LIKE '%"on":%'""",
    """CREATE INDEX flask_jobs_runs_expiring_unstarted ON flask_jobs.runs (start_by)
    WHERE start_by IS NOT NULL AND started_at IS NULL AND finished_at IS NULL""",
    """CREATE INDEX flask_jobs_runs_by_failure ON flask_jobs.runs (stage, failure, id, error_digest)
    WHERE stage = 'failed'""",
    "CREATE INDEX flask_jobs_runs_by_key ON flask_jobs.runs (key, id) WHERE key IS NOT NULL",
    """CREATE INDEX flask_jobs_runs_by_parent ON flask_jobs.runs (parent, id)
    WHERE parent IS NOT NULL""",
    """CREATE INDEX flask_jobs_runs_gathered ON flask_jobs.runs (parent_step, parent, id)
    WHERE parent_step IS NOT NULL""",
    """CREATE INDEX flask_jobs_runs_holding_key ON flask_jobs.runs (key, id)
    WHERE holds_key AND finished_at IS NULL""",
    """CREATE INDEX flask_jobs_runs_held ON flask_jobs.runs (stage, schedule, id)
    WHERE stage = 'blocked' AND event IS NOT NULL AND claims = 0""",
    """CREATE INDEX flask_jobs_runs_ready_slots ON flask_jobs.runs (stage, slot)
    WHERE stage = 'ready' AND slot IS NOT NULL""",
]
