"""SQLite: one file in WAL mode, whose single write lock makes row locks needless."""

from flask_jobs.database.sqlite.database import SQLite

__all__ = ["SQLite"]
