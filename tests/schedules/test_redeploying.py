"""A pause, an edit and the history stay with their declaration; an interval keeps its grid."""

from datetime import timedelta

import pytest

from flask_jobs import JobScheduler
from flask_jobs.schedules.sync import sync_schedules

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def deploy(make_app, tmp_path):
    """`deploy(*declarations, **config)` stores them for one job, and returns its schedules."""

    def deploy(*declarations, **config):
        jobs, sync = JobScheduler(), lambda region=None, limit=0: None
        for options in declarations:
            jobs.daily(sync, name="sync", **options)
        app = make_app(f"sqlite:///{tmp_path / 'jobs.sqlite3'}", jobs, **config)
        client = app.extensions["jobs"]
        for _ in range(2):  # The second time must change nothing.
            client.database.write(sync_schedules, client.catalog, is_worker=True)
        return jobs

    return deploy


def regions(*names, **more):
    return [{"args": [name], **more} for name in names]


def active(jobs):
    return {s.name: (*s.args, s.enabled) for s in jobs.schedules.list() if not s.retired}


def test_removing_adding_and_reordering_leaves_each_with_its_own(deploy):
    jobs = deploy(*regions("asia", "europe", "pacific"))
    run = jobs.schedules.run_now(jobs.schedules.pause("sync-2"))

    jobs = deploy(*regions("europe", "pacific"))
    assert active(jobs) == {"sync-2": ("europe", False), "sync-3": ("pacific", True)}
    assert jobs.runs.list(schedule="sync-2") == [run]

    jobs = deploy(*regions("africa", "pacific", "asia"))
    expected = {"sync": ("asia", True), "sync-3": ("pacific", True), "sync-4": ("africa", True)}
    assert active(jobs) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (regions("asia", "europe"), regions("europe", at="03:00", kwargs={"limit": 5})),
        ([{"at": "01:00"}, {"at": "02:00"}], [{"at": "02:00", "keep_last": 5}]),
        ([{"at": "01:00"}, {"at": "02:00"}], [{"at": "05:00"}, {"at": "01:00"}]),
        (
            [{"timezone": "Asia/Tokyo"}, {"timezone": "Europe/Paris"}],
            [{"timezone": "Europe/Paris"}],
        ),
        (
            [{}, {"at": "02:00", "kwargs": {"limit": 1}}],
            [{"at": "02:00", "kwargs": {"limit": 2}}, {}],
        ),
    ],
)
def test_a_declaration_is_recognised_through_a_change(deploy, before, after):
    deploy(*before).schedules.pause("sync-2")
    schedule = deploy(*after).schedules.get("sync-2")
    assert (schedule.retired, schedule.enabled) == (False, False)
    assert schedule.args == after[0].get("args", [])


@pytest.mark.parametrize("is_named", [False, True])
def test_a_declaration_that_takes_anothers_time_does_not_take_its_pause(deploy, is_named):
    def at_two(region):
        return {"args": [region], "at": "02:00"} | ({"schedule_name": region} if is_named else {})

    deploy(*regions("asia"), at_two("europe")).schedules.pause("europe" if is_named else "sync-2")
    assert ("africa", True) in active(deploy(*regions("asia"), at_two("africa"))).values()


def test_a_jobs_only_schedule_keeps_its_name_whatever_changes(deploy):
    deploy({"args": ["asia"]}).schedules.pause("sync")
    assert active(deploy({"args": ["europe"], "at": "03:00"})) == {"sync": ("europe", False)}


def test_config_goes_by_the_stored_name(deploy, caplog):
    config = {"JOBS_SCHEDULES": {"sync-3": {"args": ["oceania"]}}}
    deploy(*regions("asia", "europe", "pacific"), **config)
    jobs = deploy(*regions("europe", "pacific"), **config)
    assert active(jobs) == {"sync-2": ("europe", True), "sync-3": ("oceania", True)}
    assert "ignored" not in caplog.text


def test_a_schedule_that_is_given_a_name_takes_its_pause_and_history_along(deploy):
    jobs = deploy(*regions("asia", "europe"))
    run = jobs.schedules.run_now(jobs.schedules.pause("sync-2"))

    jobs = deploy(*regions("asia"), *regions("europe", schedule_name="eu"))
    assert active(jobs) == {"sync": ("asia", True), "eu": ("europe", False)}
    assert jobs.runs.list(schedule="eu") == [run]
    assert jobs.schedules.get("sync-2") is None
    assert active(deploy(*regions("asia", "europe"))) == active(jobs)  # A rollback.


@pytest.mark.parametrize("first", [{"starting_at": "13:00"}, {"delay": "1h"}])
def test_an_interval_that_has_begun_goes_on_from_its_anchor(jobs, clock, drain, first):
    jobs.every("6h", name="feed", **first)(lambda: None)
    anchor = jobs.schedules.get("feed").next_at
    clock.now = anchor + timedelta(hours=1, minutes=37)
    drain()

    shortened = jobs.schedules.save("feed", every="10m")
    assert shortened.next_at == anchor + timedelta(hours=1, minutes=40)
    assert shortened.starting_at or shortened.delay
    assert jobs.schedules.reset("feed").next_at == anchor + timedelta(hours=6)

    jobs.schedules.save("feed", cron="0 5 * * *")
    assert jobs.schedules.reset("feed").next_at <= clock.now + timedelta(hours=6)
    assert jobs.schedules.get("feed").next_at != clock.now + timedelta(hours=1)

    jobs.schedules.save("feed", every="10m", starting_at="01:05")
    jobs.schedules.pause("feed")
    assert jobs.schedules.resume("feed").next_at == anchor + timedelta(hours=1, minutes=45)


def test_an_interval_that_has_not_begun_keeps_its_first_slot(jobs, clock):
    jobs.every("6h", name="feed", delay="1h")(lambda: None)
    first = jobs.schedules.get("feed").next_at
    clock.now += timedelta(minutes=30)
    assert jobs.schedules.save("feed", every="10m").next_at == first
