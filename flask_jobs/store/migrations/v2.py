"""Format 2. The release that knows only format 1 goes on working beside it."""

from flask_jobs.store.migrations.steps import Migration

MIGRATION = Migration(
    [
        # A worker of format 1 writes neither column, so the defaults describe it.
        "ALTER TABLE flask_jobs.workers ADD COLUMN reserved_queues text NOT NULL DEFAULT '[]'",
        "ALTER TABLE flask_jobs.workers ADD COLUMN format integer NOT NULL DEFAULT 1",
    ],
    usable_from=1,
)
