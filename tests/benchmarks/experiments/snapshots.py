"""What an old snapshot, such as that of a report or `pg_dump`, costs PostgreSQL."""

import psutil

from tests.benchmarks import probes
from tests.benchmarks.databases import POSTGRESQL
from tests.benchmarks.remote import next_note
from tests.benchmarks.systems import OURS

_PARTS = 10


def server_time(sample, runs, singles):
    """Milliseconds of the server's CPU for a single run, before and after many under a snapshot."""
    database, singles = sample.database(POSTGRESQL), sample.scaled(singles, at_least=20)
    producer, worker = sample.start_producer(OURS, database), sample.start(OURS, database)
    worker.ask("start_work")

    def time_of_singles():
        before = _cpu_seconds(database)
        producer.send("enqueue_after", [0.02] * singles)
        for _ in range(singles):
            next_note(worker)
        producer.answer()
        spent = (now - before.get(pid, 0) for pid, now in _cpu_seconds(database).items())
        return 1000 * sum(spent) / singles

    time_of_singles()  # Until the connections are made, and their statements prepared.
    before = time_of_singles()
    with database.connect() as report, database.connect() as connection:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for _ in range(_PARTS):
            ids = producer.ask("enqueue_many", [(0, None)] * sample.scaled(runs // _PARTS))
            probes.time_of_finish(database, connection, probes.probe_for(OURS, ids))
        return {"before": before, "after": time_of_singles()}


def _cpu_seconds(database):
    with database.connect() as connection:
        pids = connection.execute(
            """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        ).fetchall()
    return {pid: sum(psutil.Process(pid).cpu_times()[:2]) for (pid,) in pids}
