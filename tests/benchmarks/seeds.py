"""Fills a database with many copies of one row that Flask-Jobs itself has written."""

from typing import NamedTuple

from tests.benchmarks.systems import OURS

# These sort before any real id, as those of older runs do.
_OLDER_ID = "'00' || (1000000000 + n) || substr(id, 13)"
_GENERATED = {"lane"}


class Seed(NamedTuple):
    kind: str
    """One of those that `add_original` knows."""
    count: int


def fill(sample, database, seed, system=OURS):
    with sample.start(system, database) as remote:
        remote.ask("connect")
        if needs_worker := seed.kind in ("history", "workflows", "spent keys", "held"):
            remote.ask("start_work")
        remote.ask("add_original", seed.kind)
        if needs_worker:
            remote.terminate()
    if seed.kind == "schedules":
        later = f"n * 43200.0 / {seed.count}"  # None comes due during a benchmark.
        changes = {"name": "name || '-' || n"} | {
            c: f"{c} + {later}" for c in ("anchor", "next_at")
        }
        _copy(database, "schedules", seed.count - 1, changes)
    elif seed.kind == "spent keys":
        _copy(database, "runs", seed.count - 1, {"id": _OLDER_ID, "key": "key || n"})
        _copy(database, "rate_uses", seed.count - 1, {"key": "key || n"})
    elif seed.kind == "held":
        _copy(database, "runs", seed.count - 1, {"id": _OLDER_ID, "key": "key || (n / 100)"})
    else:
        _copy(database, "runs", seed.count - 1, {"id": _OLDER_ID})
    if seed.kind == "workflows":
        _copy(database, "steps", seed.count - 1, {"run": _OLDER_ID.replace("id,", "run,")})
    database.settle()


def _copy(database, table, count, changes):
    table = database.translate(f"flask_jobs.{table}")
    with database.connect() as connection:
        described = connection.execute(f"SELECT * FROM {table}").description
        columns = [column[0] for column in described if column[0] not in _GENERATED]
        connection.execute(
            f"""WITH RECURSIVE numbers (n) AS
                (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO {table} ({", ".join(columns)})
            SELECT {", ".join(changes.get(column, column) for column in columns)}
            FROM numbers CROSS JOIN {table} WHERE n <= {count}"""
        )
        [stored] = connection.execute(f"SELECT count(*) FROM {table}").fetchone()
    assert stored == count + 1, f"The seed has {stored} rows, not {count + 1}"
