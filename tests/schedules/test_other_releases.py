"""A worker beside short-lived processes of other releases, and of another app."""

from datetime import timedelta

import pytest

from flask_jobs import JobScheduler
from flask_jobs.client import operations
from flask_jobs.client.queues import read_pauses
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.signal_sender import SignalSender
from tests.support import driver

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def maintain(jobs, shop, clock):
    """One round of a worker whose release has the job `report`, daily at 03:00."""
    jobs.daily(report, at="03:00")
    client = shop.extensions["jobs"]
    heartbeat = driver.heartbeat(client, "worker", 1)
    maintenance = Maintenance(client, heartbeat, SignalSender(client))

    def maintain():
        heartbeat.beat()
        maintenance.sync_schedules()

    yield maintain
    heartbeat.sign_off()


@pytest.fixture
def process_of(make_app, database_url, clock):
    """`process_of(scheduler)` returns the client of a new process."""

    def process_of(scheduler, **config):
        client = make_app(database_url, scheduler, **config).extensions["jobs"]
        client.database.clock = clock
        return client

    return process_of


def report(): ...


def release(at="03:00"):
    scheduler = JobScheduler()
    scheduler.daily(report, at=at)
    return scheduler


def test_schedules_are_taken_back_from_a_newer_release_that_came_and_went(
    jobs, maintain, process_of
):
    maintain()
    newer = release(at="04:00")
    newer.daily(lambda: None, name="added")
    driver.tick(process_of(newer))
    assert jobs.schedules.get("report").next_at.hour == 4

    maintain()
    assert jobs.schedules.get("report").next_at.hour == 3
    assert jobs.schedules.get("added").retired


def test_a_schedule_that_an_older_release_revives_in_passing_retires_again(
    jobs, maintain, process_of
):
    older = release()
    older.daily(lambda: None, name="removed")
    client = process_of(older)
    for _ in range(2):
        driver.tick(client)
        assert not jobs.schedules.get("removed").retired
        maintain()
        assert jobs.schedules.get("removed").retired


def test_a_command_of_the_coming_release_does_not_cost_its_first_slot(
    jobs, maintain, process_of, clock
):
    maintain()
    coming = release()
    coming.every("1d", schedule_name="added")(report)
    driver.status(process_of(coming))
    maintain()
    assert jobs.schedules.get("added").next_at == clock.now


def test_events_are_kept_for_a_listener_whose_worker_is_yet_to_start(jobs, maintain, process_of):
    jobs.schedules.list()
    coming = release()
    coming.on("sold", schedule_name="added")(report)
    client = process_of(coming)
    driver.status(client)
    maintain()  # The old worker is restarted, and takes the listener for a removed one.
    with client.app.app_context():
        [run] = coming.emit("sold")
    driver.tick(client)
    driver.tick(client)
    assert run.refresh().state == "succeeded"


@pytest.mark.parametrize("ticks_after_ours_started", [False, True])
def test_another_app_whose_ticks_have_stopped_is_unhealthy_and_keeps_its_declarations(
    maintain, process_of, clock, ticks_after_ours_started
):
    blog = JobScheduler()
    blog.every("10s", name="digest")(lambda: None)
    client = process_of(blog)
    driver.tick(client)
    driver.status(client)
    maintain()
    if ticks_after_ours_started:
        driver.tick(client)
    for _ in range(4):
        clock.now += timedelta(seconds=20)
        maintain()

    assert [problem.fault for problem in driver.status(client).problems] == ["late_schedule"]
    with client.app.app_context():
        saved = blog.schedules.save("digest", title="Digest")
    assert saved.record.edits == '{"title":"Digest"}'


@pytest.mark.parametrize(
    "entry", [{"cron": "0 5 * * *"}, {"enabled": False}, {"job": "report", "cron": "0 5 * * *"}]
)
def test_config_under_a_former_name_changes_the_renamed_schedule(process_of, entry):
    renamed = JobScheduler()
    renamed.daily(report, name="summary", aliases=["report"])
    for scheduler in (release(), renamed):
        client = process_of(scheduler, JOBS_SCHEDULES={"report": entry})
        driver.tick(client)

    with client.app.app_context():
        [schedule] = renamed.schedules.list()
    assert (schedule.name, client.catalog.mistakes) == ("summary", [])
    assert all(getattr(schedule, field) == entry[field] for field in entry.keys() - {"job"})


def test_config_under_the_present_name_overrides_that_under_a_former_name(process_of):
    renamed = JobScheduler()
    renamed.daily(report, name="summary", aliases=["report"])
    entries = {"summary": {"cron": "0 6 * * *"}, "report": {"cron": "0 5 * * *"}}
    with process_of(renamed, JOBS_SCHEDULES=entries).app.app_context():
        assert [schedule.cron for schedule in renamed.schedules.list()] == ["0 6 * * *"]


def test_a_job_that_was_paused_after_its_rename_stays_paused_after_a_rollback(
    jobs, shop, process_of, drain
):
    renamed = JobScheduler()
    summary = renamed.job(report, name="summary", aliases=["report"])
    with process_of(renamed).app.app_context():
        summary.pause()
    rolled_back = jobs.job(report)
    run = rolled_back.enqueue()
    drain()
    assert run.refresh().state == "queued"
    assert not rolled_back.pause()
    assert read_pauses(shop.extensions["jobs"]).describe() == ["the job 'summary'"]
    assert rolled_back.resume()
    drain()
    assert run.refresh().state == "succeeded"


def test_a_listener_that_a_restored_backup_lacks_misses_no_event(jobs, shop, process_of, tmp_path):
    jobs.runs.list()
    jobs.backup(tmp_path / "backup")
    jobs.on("sold")(report)
    assert jobs.emit("sold")
    operations.restore(process_of(JobScheduler()), tmp_path / "backup")
    assert jobs.emit("sold")
