"""What only a later release of Flask-Jobs knows breaks no page, command or worker of this one."""

import pytest

from flask_jobs import Ending
from flask_jobs.store import key_values


@pytest.fixture
def change(shop):
    database = shop.extensions["jobs"].database
    return lambda statement: database.write(lambda db: db.rows(statement))


@pytest.mark.parametrize(("finished_at", "state"), [("NULL", "queued"), ("1", "cancelled")])
def test_an_unknown_stage_ending_and_mode(jobs, shop, admin, drain, change, finished_at, state):
    job = jobs.hourly(name="divide")(lambda: 1 / 0)
    run = jobs.schedules.run_now("divide")
    drain()
    change(f"UPDATE flask_jobs.runs SET stage = 'parked', finished_at = {finished_at}")
    change("UPDATE flask_jobs.attempts SET ending = 'evicted'")
    shop.extensions["jobs"].database.write(key_values.put, key_values.MODE, "lambda")

    assert (run.refresh().state, jobs.mode) == (state, "off")
    assert [attempt.ending for attempt in run.history()] == [Ending.UNKNOWN]
    assert job.using(after=run).enqueue().state == state
    for path in ("/", "/runs", f"/runs/{run.id}", "/schedules", "/schedules/divide", "/workers"):
        for prefix in ("/admin/jobs", "/admin/jobs/api"):
            assert shop.test_client().get(prefix + path).status_code == 200
    for command in (["show", run.id], ["runs"], ["list"]):
        assert shop.test_cli_runner().invoke(args=["jobs", *command]).exit_code == 0


def test_a_run_that_needs_a_later_format_is_left_alone(jobs, shop, drain, change):
    job = jobs.job(lambda *args, **kwargs: None, name="anything")
    newer = job.enqueue()
    shape = shop.extensions["jobs"].catalog.jobs["anything"].parameters.needing_format("0", 99)
    change(f"UPDATE flask_jobs.runs SET shape = '{shape}'")
    plain = job.enqueue()
    drain()
    assert (newer.refresh().state, plain.refresh().state) == ("queued", "succeeded")
