"""PostgreSQL, through psycopg 3 or 2. Behind a pooler, nothing outlives a transaction."""

from flask_jobs.database.postgres.database import PostgreSQL

__all__ = ["PostgreSQL"]
