"""Where the jobs database is, its tables, and transactions on SQLite and PostgreSQL."""
