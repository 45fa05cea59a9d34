"""Format 2. The release that knows only format 1 goes on working beside it."""

from flask_jobs.store.migrations.steps import Index, Migration

MIGRATION = Migration(
    [
        "ALTER TABLE flask_jobs.version ADD COLUMN database_id text NOT NULL DEFAULT ''",
        # A worker of format 1 writes none of these columns, so the defaults describe it.
        "ALTER TABLE flask_jobs.workers ADD COLUMN reserved_queues text NOT NULL DEFAULT '[]'",
        "ALTER TABLE flask_jobs.workers ADD COLUMN format integer NOT NULL DEFAULT 1",
        "ALTER TABLE flask_jobs.workers ADD COLUMN moved_at double precision",
        "ALTER TABLE flask_jobs.workers ADD COLUMN blocked_by text",
        "ALTER TABLE flask_jobs.runs ADD COLUMN reported_at double precision",
        "ALTER TABLE flask_jobs.runs ADD COLUMN options text",
        "ALTER TABLE flask_jobs.runs ADD COLUMN holds_key boolean",
        """CREATE INDEX flask_jobs_schedules_expected ON flask_jobs.schedules (name)
        WHERE coalesce(declared, '') || edits LIKE '%"expect_within":%'""",
        # Listeners that are paused, which have no `event`.
        """CREATE INDEX flask_jobs_schedules_paused_listeners ON flask_jobs.schedules (name)
        WHERE event IS NULL AND coalesce(declared, '') || edits LIKE '%"on":%'""",
    ],
    usable_from=1,
    indexes=[
        Index(
            "runs_holding_key", "flask_jobs.runs (key, id) WHERE holds_key AND finished_at IS NULL"
        ),
        Index(
            "runs_held",
            "flask_jobs.runs (stage, schedule, id) WHERE stage = 'blocked' AND event IS NOT NULL",
        ),
        Index(
            "runs_ready_slots",
            "flask_jobs.runs (stage, slot) WHERE stage = 'ready' AND slot IS NOT NULL",
        ),
    ],
)
