"""Format 2. The release that knows only format 1 goes on working beside it."""

from flask_jobs.store.migrations.steps import Index, Migration

MIGRATION = Migration(
    [
        "ALTER TABLE flask_jobs.version ADD COLUMN database_id text NOT NULL DEFAULT ''",
        # A worker of format 1 writes neither column, so the defaults describe it.
        "ALTER TABLE flask_jobs.workers ADD COLUMN reserved_queues text NOT NULL DEFAULT '[]'",
        "ALTER TABLE flask_jobs.workers ADD COLUMN format integer NOT NULL DEFAULT 1",
        # Listeners that are paused, which have no `event`.
        """CREATE INDEX flask_jobs_schedules_paused_listeners ON flask_jobs.schedules (name)
        WHERE event IS NULL AND coalesce(declared, '') || edits LIKE '%"on":%'""",
    ],
    usable_from=1,
    indexes=[
        Index(
            "runs_held",
            "flask_jobs.runs (stage, schedule, id) WHERE stage = 'blocked' AND event IS NOT NULL",
        )
    ],
)
