from datetime import timedelta
from functools import partial

from flask_jobs.monitoring.health import read_status
from flask_jobs.worker.heartbeat import Heartbeat
from flask_jobs.worker.maintenance import Pruner


def test_an_app_that_never_imported_its_jobs_is_told_so(jobs, shop):
    client = shop.extensions["jobs"]
    Heartbeat(client, "worker", 4).beat()
    assert [problem.text for problem in read_status(client).problems] == ["No jobs are registered."]
    jobs.job(repr)
    assert read_status(client).problems == []


def faults(app):
    return [problem.fault for problem in read_status(app.extensions["jobs"]).problems]


def test_a_schedule_is_overdue_while_its_last_success_is_too_old(jobs, shop, clock, drain):
    client, is_broken = shop.extensions["jobs"], []

    @jobs.hourly(expect_within="150m", keep_last=1)
    def report():
        if is_broken:
            raise ValueError

    def after_an_hour():
        clock.now += timedelta(hours=1)
        drain()
        client.database.write(Pruner().prune)
        return "overdue" in faults(shop)

    assert not any(after_an_hour() for _ in range(4))
    jobs.schedules.run_now("report").cancel()  # Later history, beyond which the success is kept.
    is_broken.append(True)
    assert [after_an_hour() for _ in range(3)] == [False, False, True]
    is_broken.clear()
    assert not after_an_hour()


def test_a_switch_does_not_make_a_process_that_is_off_healthy(jobs, make_app, database_url):
    jobs.job(repr)
    client = make_app(database_url, JOBS_MODE="off").extensions["jobs"]
    client.switch_mode("request")
    assert (read_status(client).mode, faults(client.app)) == ("off", ["no_worker"])


def test_a_late_heartbeat_is_shown_as_late(jobs, shop, clock):
    Heartbeat(shop.extensions["jobs"], "worker", 4).beat()
    doctor = partial(shop.test_cli_runner().invoke, args=["jobs", "doctor"])
    assert " working " in doctor().output
    clock.now += timedelta(seconds=12)
    assert " late " in doctor().output
