import itertools
from datetime import UTC, datetime, time, timedelta
from enum import StrEnum

import pytest

from flask_jobs import InvalidValue, JobScheduler, NotFound
from flask_jobs.schedules.api import page
from flask_jobs.store import schedules as stored

HOUR = timedelta(hours=1)


def at(hour, day=7):
    return datetime(2030, 1, day, hour, tzinfo=UTC)


@pytest.fixture
def digest(jobs, clock):
    @jobs.job
    def send_digest(user):
        return user

    return send_digest


@pytest.fixture
def restart(make_app, database_url, clock, drain):
    """`restart(declare, **config)` is a new process with that code, which does what is due."""

    def restart(declare, **config):
        scheduler = JobScheduler()
        declare(scheduler)(lambda: None)
        app = make_app(database_url, scheduler, **config)
        app.extensions["jobs"].database.clock = clock
        drain(app)
        with app.app_context():
            return scheduler.schedules

    return restart


@pytest.mark.sqlite_only
def test_a_saved_schedule_runs(jobs, digest, clock, drain):
    saved = jobs.schedules.save(
        "digest-42", job="send_digest", cron="0 8 * * *", timezone="Asia/Tokyo", args=[42]
    )
    assert (saved.next_at, saved.enabled, saved.declared) == (at(23), True, False)
    assert saved.describe() == "Every day at 08:00 (Asia/Tokyo)"
    clock.now = at(23)
    drain()
    assert [run.result for run in jobs.runs.list(schedule="digest-42")] == [42]
    assert jobs.schedules.get("digest-42").upcoming(2) == [at(23, 8), at(23, 9)]


@pytest.mark.sqlite_only
def test_save_changes_only_what_it_is_given_and_moves_only_for_a_new_trigger(jobs, digest, clock):
    save = jobs.schedules.save
    save("feed", job=digest, args=[1], every="6h", starting_at="13:00")
    assert jobs.schedules.get("feed").describe() == "Every 6 hours from 13:00 (UTC)"
    clock.now += HOUR / 2
    assert save("feed", title="Feed", every="6 hours").next_at == at(13)
    assert save("feed", starting_at="15:00").upcoming(2) == [at(15), at(21)]
    assert save("feed", every="1h").upcoming(2) == [at(15), at(16)]
    assert save("feed", starting_at=None).next_at == clock.now + HOUR
    changed = save("feed", cron="0 20 * * *")
    assert (changed.next_at, changed.every, changed.title, changed.args) == (
        at(20),
        None,
        "Feed",
        [1],
    )


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"job": None}, "job", "which job"),
        ({"job": "send_digets"}, "job", "Did you mean 'send_digest'"),
        ({"args": []}, "args", "missing a required argument"),
        ({"args": [object()]}, "args", "cannot be stored"),
        ({"every": None}, "every", "say when"),
        ({"cron": "@daily"}, "cron", "not both"),
        ({"every": None, "cron": "@daily", "delay": "1m"}, "delay", "only to an interval"),
        ({"evry": "1h"}, "evry", "Did you mean 'every'"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_saved(jobs, digest, fields, field, words):
    with pytest.raises(InvalidValue, match=words) as error:
        jobs.schedules.save("feed", **{"job": digest, "args": [1], "every": "1h"} | fields)
    assert error.value.field == field
    assert jobs.schedules.list() == []


@pytest.mark.sqlite_only
def test_resuming_never_catches_up_and_keeps_the_grid(jobs, clock, drain):
    jobs.every("1h", catch_up="all")(print)
    drain()
    paused = jobs.schedules.pause("print")
    assert (paused.enabled, paused.next_at) == (False, None)
    clock.now += 5.5 * HOUR
    drain()
    resumed = jobs.schedules.resume("print")
    drain()
    assert (resumed.next_at, resumed.edited) == (at(18), frozenset())
    assert len(jobs.runs.list()) == 1


def test_a_schedule_declared_off_can_be_resumed_and_run_now(jobs, clock, drain):
    jobs.hourly(print, enabled=False)
    run = jobs.schedules.run_now("print")
    drain()
    assert (run.refresh().state, run.scheduled_for) == ("succeeded", None)
    assert jobs.schedules.resume("print").next_at == at(13)


@pytest.mark.sqlite_only
def test_an_interval_keeps_its_grid_across_restarts(restart, clock):
    daily = lambda jobs: jobs.every("1d", name="backup")  # noqa: E731
    restart(daily)
    clock.now += 7 * HOUR
    assert restart(daily).get("backup").next_at == at(12, day=8)


@pytest.mark.sqlite_only
def test_a_pause_survives_restarts_and_changes_to_the_code(restart):
    restart(lambda jobs: jobs.hourly(name="sweep")).pause("sweep")
    assert not restart(lambda jobs: jobs.hourly(name="sweep")).get("sweep").enabled
    schedules = restart(lambda jobs: jobs.daily(name="sweep"))
    assert not schedules.get("sweep").enabled
    assert schedules.resume("sweep").next_at == at(0, day=8)


@pytest.mark.sqlite_only
def test_an_edit_beats_config_which_beats_code_until_reset(restart):
    code = lambda jobs: jobs.every("1h", starting_at="13:00", name="feed", title="Feed")  # noqa: E731
    config = {"JOBS_SCHEDULES": {"feed": {"cron": "0 15 * * *"}}}
    schedules = restart(code, **config)
    feed = schedules.get("feed")
    assert (feed.next_at, feed.starting_at, feed.title) == (at(15), None, "Feed")
    schedules.save("feed", every="2h")
    schedules = restart(code, **config)
    assert (schedules.get("feed").next_at, schedules.get("feed").edited) == (at(14), {"every"})
    assert schedules.reset("feed").next_at == at(15)


@pytest.mark.sqlite_only
def test_an_edited_start_time_survives_a_change_to_cron_in_the_code(restart):
    restart(lambda jobs: jobs.every("6h", name="feed")).save("feed", starting_at="14:00")
    feed = restart(lambda jobs: jobs.hourly(name="feed")).get("feed")
    assert (feed.every, feed.starting_at, feed.next_at) == (6 * HOUR, time(14), at(14))


@pytest.mark.sqlite_only
def test_a_changed_custom_trigger_takes_effect_at_the_restart(restart):
    class At:
        def __init__(self, hour):
            self.hour = hour

        def next_after(self, moment):
            return at(self.hour) if at(self.hour) > moment else None

    for hour in (20, 15):
        schedules = restart(lambda jobs: jobs.schedule(At(hour), name="once"))  # noqa: B023
        assert schedules.get("once").next_at == at(hour)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("jitter", [0, 1])
def test_restarts_do_not_put_off_an_unchanged_custom_trigger(restart, clock, jitter):
    asked = itertools.count()

    class InAnHour:
        def next_after(self, moment):
            return moment + HOUR + timedelta(seconds=jitter * next(asked))

    def restart_later():
        clock.now += HOUR / 4
        return restart(lambda jobs: jobs.schedule(InAnHour(), name="poll"))

    restart_later().pause("poll")
    slot = restart_later().resume("poll").next_at
    assert restart_later().get("poll").next_at == slot


@pytest.mark.sqlite_only
def test_a_schedule_removed_from_the_code_stops_and_keeps_its_history(jobs, restart, clock):
    restart(lambda jobs: jobs.every("1h", name="sweep"))
    clock.now += 3 * HOUR
    sweep = restart(lambda jobs: jobs.job(name="sweep")).get("sweep")
    assert (sweep.retired, sweep.enabled, sweep.next_at) == (True, False, None)
    assert len(jobs.runs.list(schedule="sweep")) == 1


@pytest.mark.sqlite_only
def test_a_bad_entry_in_config_is_logged_and_stops_nothing_else(jobs, shop, digest, caplog):
    shop.config["JOBS_SCHEDULES"] = {
        "good": {"job": "send_digest", "args": [1], "every": "1h"},
        "bad": {"job": "send_digets", "every": "1h"},
    }
    vars(shop.extensions["jobs"]).pop("settings")
    assert [schedule.name for schedule in jobs.schedules.list()] == ["good"]
    assert "JOBS_SCHEDULES['bad'] is ignored" in caplog.text
    assert "Did you mean 'send_digest'" in caplog.text


@pytest.mark.sqlite_only
def test_only_undeclared_schedules_are_deleted_and_only_declared_ones_reset(jobs, digest):
    jobs.hourly(print)
    jobs.schedules.save("mine", job=digest, args=[1], every="1h")
    with pytest.raises(InvalidValue, match="declared in code"):
        jobs.schedules.delete("print")
    with pytest.raises(InvalidValue, match="not declared"):
        jobs.schedules.reset("mine")
    jobs.schedules.delete("mine")
    with pytest.raises(NotFound, match="Did you mean 'print'"):
        jobs.schedules.pause("prnit")
    assert [schedule.name for schedule in jobs.schedules.list()] == ["print"]


@pytest.mark.sqlite_only
def test_the_list_is_searched_as_text_and_paged(jobs, digest):
    jobs.hourly(print)
    for name in ("a_1", "ab1", "50% Ünï"):
        jobs.schedules.save(name, job=digest, args=[1], every="1h")

    def names(**options):
        return [schedule.name for schedule in jobs.schedules.list(**options)]

    assert (names(search="A_"), names(search="%"), names(search="Ünï")) == (
        ["a_1"],
        *[["50% Ünï"]] * 2,
    )
    assert names(job=digest, after="50% Ünï", limit=1) == ["a_1"]


def test_one_page_searches_only_a_stretch_and_the_list_searches_all(
    jobs, shop, digest, monkeypatch
):
    monkeypatch.setattr(stored, "STRETCH", 2)
    for name in ("a", "b", "c", "d", "needle", "x", "y", "z needle"):
        jobs.schedules.save(name, job=digest, args=[1], every="1h")
    assert page(shop.extensions["jobs"], limit=5, search="needle") == ([], "c")
    assert [found.name for found in jobs.schedules.list(search="needle")] == ["needle", "z needle"]


@pytest.mark.sqlite_only
def test_a_job_or_a_schedule_stands_for_its_name(jobs, shop):
    @jobs.hourly
    def purge(): ...

    paused = jobs.schedules.pause(purge)
    assert (paused.name, paused.enabled) == ("purge", False)
    assert jobs.schedules.resume(paused).enabled
    jobs.schedules.save(purge, title="Purge")
    assert jobs.schedules.get(purge).title == "Purge"
    run = jobs.schedules.run_now(purge)
    assert jobs.runs.list(schedule=paused) == [run]
    added = jobs.schedules.save("extra", job=purge, every="1h")
    assert [schedule.name for schedule in jobs.schedules.list(after=added)] == ["purge"]
    jobs.schedules.delete(added)
    with pytest.raises(NotFound, match="no schedule called 'extra'"):
        jobs.schedules.pause(added)


@pytest.mark.sqlite_only
def test_config_takes_a_job_in_place_of_its_name(jobs, shop):
    job = jobs.job(name="send_digest")(lambda: None)
    shop.config["JOBS_SCHEDULES"] = {"feed": {"job": job, "every": 5}}
    assert jobs.schedules.get("feed").job == "send_digest"


@pytest.mark.sqlite_only
def test_a_member_of_a_text_enum_stands_for_its_value(jobs, digest):
    names = StrEnum("Names", {"FEED": "feed", "DIGEST": "send_digest"})
    saved = jobs.schedules.save(names.FEED, job=names.DIGEST, every=5, args=[1])
    assert (saved.name, saved.job) == ("feed", "send_digest")


@pytest.mark.sqlite_only
def test_a_count_or_search_of_the_wrong_type_is_refused(jobs, digest):
    with pytest.raises(InvalidValue, match="count: 'x'"):
        jobs.schedules.save("feed", job=digest, every=5, args=[1]).upcoming("x")
    with pytest.raises(InvalidValue, match="search: 42"):
        jobs.schedules.list(search=42)
