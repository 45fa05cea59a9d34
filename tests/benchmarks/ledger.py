"""The app's own table, to which each exactly-once step adds a row."""

import sqlalchemy as sa


def engine_beside(url):
    """On PostgreSQL the app shares the database of the jobs. On SQLite it has its own file."""
    if not url.startswith("sqlite"):
        return sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"))
    engine = sa.create_engine(f"{url}.app")
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    return engine


def create(engine):
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE IF NOT EXISTS ledger (amount integer)"))


def book(session):
    session.execute(sa.text("INSERT INTO ledger VALUES (1)"))
