"""Schedules that are not due cost a tick, and the admin's list, nothing."""

from datetime import timedelta

import pytest

from flask_jobs.database.sqlite.connections import Connections
from flask_jobs.schedules.api import page

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def steps(monkeypatch):
    """Gets an item for each ten instructions that SQLite executes: work, measured with no clock."""
    counted, connect = [], Connections._connect

    def counting(connections):
        connection, is_wal = connect(connections)
        connection.set_progress_handler(lambda: counted.append(None), 10)
        return connection, is_wal

    monkeypatch.setattr(Connections, "_connect", counting)
    return counted


def test_neither_a_tick_nor_a_page_reads_them_all(steps, jobs, shop, clock, drain):
    client, job = shop.extensions["jobs"], jobs.job(print)
    idle = jobs.schedules.save("idle", job=job, every="1d", delay="1d").record
    rows = [idle._replace(name=f"idle {number}") for number in range(10_000)]
    client.database.write(lambda db: db.insert("schedules", idle._fields, rows))
    jobs.schedules.save("due", job=job, cron="* * * * *")
    drain()
    clock.now += timedelta(minutes=1)

    steps.clear()
    drain()
    found, after = page(client, limit=25)

    # To pass over a row takes at least three instructions.
    assert 0 < len(steps) * 10 < 2 * len(rows)
    assert [run.schedule for run in jobs.runs.list()] == ["due"]
    assert (len(found), after) == (25, found[-1].name)
