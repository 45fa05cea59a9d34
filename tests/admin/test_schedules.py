"""The list of schedules and the form for one."""

from datetime import date, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from flask_jobs import JobScheduler
from flask_jobs.masking import MASK
from flask_jobs.store import schedules
from tests.admin.visitor import ROOT
from tests.support import driver

pytestmark = pytest.mark.sqlite_only

ADD, SAVE = "Add schedule", "Save changes"


def edit(admin, name, /, **typed):
    return admin.press(admin.open(f"/schedules/{name}"), SAVE, **typed)


def invalid(page):
    return {found["name"] for _, found in page.tags if "aria-invalid" in found}


def test_the_list_shows_how_each_schedule_stands(admin, jobs, work, drain):
    jobs.schedules.save("grumble", job="refuse", every="90s")
    drain()
    page = admin.open("/schedules")
    assert "grumble refuse Every 90 seconds Failed" in page.text
    assert "Tidy up tidy Every day at 03:00 (UTC) Not run yet in" in page.text
    assert "refuse" in admin.follow(page.link("schedule=grumble")).text


def test_the_list_is_paged_and_searched(admin, jobs, work):
    for n in range(30):
        jobs.schedules.save(f"digest-{n:02}", job="greet", cron="0 8 * * *")
    first = admin.open("/schedules?search=DIGEST")
    second = admin.follow(first.link("after="))
    assert (first.text.count("digest-"), second.text.count("digest-")) == (25, 5)
    assert "Tidy up" not in second.text


def test_every_field_of_the_form_is_saved(admin, jobs, work):
    typed = {"name": " hello ", "title": "Say hello", "job": "greet", "args": '[\r\n"Ada"]'}
    typed |= {"every": "1 Day", "starting_at": "2:30 PM", "timezone": "asia/tokyo"}
    typed |= {"retry_in": "1m, 1h", "attempts": "3", "keep_last": "7", "on": "order.paid"}
    typed |= {"catch_up": "all", "overlap": "queue", "enabled": None, "run_on_start": "on"}
    admin.press(admin.open("/new-schedule"), ADD, **typed)
    made = jobs.schedules.get("hello")
    assert (made.title, made.job, made.args, made.on) == (
        "Say hello",
        "greet",
        ["Ada"],
        "order.paid",
    )
    assert (made.every, made.starting_at) == (timedelta(days=1), time(14, 30))
    assert (made.timezone, made.catch_up, made.overlap) == ("Asia/Tokyo", "all", "queue")
    assert made.retry_in == (timedelta(minutes=1), timedelta(hours=1))
    assert (made.attempts, made.keep_last, made.enabled, made.run_on_start) == (3, 7, False, True)
    assert "(no change)" in edit(admin, "hello").text


def test_a_preview_lists_five_slots_in_the_schedules_zone_and_saves_nothing(
    admin, jobs, work, clock
):
    typed = {"job": "greet", "kind": "cron", "cron": "0 8 * * mon", "timezone": "Asia/Tokyo"}
    page = admin.press(admin.open("/new-schedule"), "Preview", **typed)
    assert page.text.count("08:00:00 JST") == 5
    assert "Mon 14 Jan 2030, 08:00:00 JST" in page.text
    assert jobs.schedules.get("greet") is None


@pytest.mark.parametrize(
    ("typed", "fields"),
    [
        ({"every": "often", "keep_last": "0", "args": "[1,"}, {"every", "keep_last", "args"}),
        ({"job": "", "kind": "cron"}, {"job", "cron"}),
        ({"every": "1h", "args": "[1, 2]"}, {"args"}),
        ({"every": "1h", "job": "os.system"}, {"job"}),
        ({"every": "1h", "name": "tidy"}, {"name"}),
    ],
)
def test_errors_stand_beside_their_fields_and_the_input_is_kept(admin, jobs, work, typed, fields):
    page = admin.press(admin.open("/new-schedule?job=greet"), ADD, **typed)
    assert (page.status, invalid(page)) == (422, fields)
    assert typed.items() <= page.fields(ADD).items()
    assert [(s.name, s.job) for s in jobs.schedules.list()] == [("tidy", "tidy")]


@pytest.mark.parametrize("field", ["every", "delay", "retry_in"])
def test_a_bad_duration_gets_examples_that_an_operator_can_type(admin, work, field):
    typed = {"every": "1h", field: "soon"}
    page, answer = (
        edit(admin, "tidy", kind="every", **typed),
        admin.post("/schedules/tidy", json=typed),
    )
    for text in (page.text, answer.json["error"]):
        assert "'soon' is not a duration. Use seconds, or text like \"90s\"" in text


def test_only_what_was_changed_is_marked_as_edited_until_it_is_reset(admin, jobs, work):
    refused = edit(admin, "tidy", keep_last="5", cron="nonsense")
    page = admin.press(refused, SAVE, cron=admin.open("/schedules/tidy").fields(SAVE)["cron"])
    assert jobs.schedules.get("tidy").edited == {"keep_last"}
    assert "History to keep edited" in page.text
    assert "Delete" not in page.text
    admin.press(page, "Reset schedule")
    assert jobs.schedules.get("tidy").keep_last == 100


def test_enabling_again_leaves_no_edit(admin, jobs, work):
    edit(admin, "tidy", enabled=None)
    assert not jobs.schedules.get("tidy").enabled
    edit(admin, "tidy", enabled="on")
    assert (jobs.schedules.get("tidy").enabled, jobs.schedules.get("tidy").edited) == (True, set())


def test_saving_does_not_undo_what_someone_else_changed_meanwhile(admin, jobs, work):
    stale = admin.open("/schedules/tidy")
    jobs.schedules.save("tidy", cron="0 5 * * *", enabled=False)
    admin.press(stale, SAVE, title="Sweep")
    now = jobs.schedules.get("tidy")
    assert (now.title, now.cron, now.enabled) == ("Sweep", "0 5 * * *", False)


def test_the_trigger_changes_between_interval_cron_and_event(admin, jobs):
    jobs.every("1h", starting_at="00:15", name="poll")(lambda: None)
    for typed, expected in [
        ({"every": "2h"}, (timedelta(hours=2), time(0, 15), None)),
        ({"starting_at": ""}, (timedelta(hours=2), None, None)),
        ({"kind": "cron", "cron": "0 * * * *"}, (None, None, "0 * * * *")),
        ({"kind": "event", "on": "stock.low"}, (None, None, None)),
        ({"kind": "every", "every": "5m"}, (timedelta(minutes=5), None, None)),
    ]:
        assert edit(admin, "poll", **typed).status == 200
        now = jobs.schedules.get("poll")
        assert (now.every, now.starting_at, now.cron) == expected


def test_a_trigger_set_in_code_survives_other_edits(admin, jobs):
    class Hourly:
        def next_after(self, moment):
            return moment.replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)

    jobs.schedule(Hourly(), name="custom")(lambda: None)
    assert edit(admin, "custom", title="Mine").text.count(":00:00 UTC") == 5
    assert jobs.schedules.get("custom").edited == {"title"}


def test_editing_one_argument_keeps_the_masked_and_typed_ones(admin, jobs):
    jobs.job(name="sync")(lambda password, options, **more: None)
    options = {"since": date(2030, 1, 1), "token": "t0ken", "limit": 1}
    jobs.schedules.save("s", job="sync", every="1h", args=["pw", options], kwargs=options)
    shown = admin.open("/schedules/s").fields(SAVE)
    edit(admin, "s", **{name: shown[name].replace(": 1", ": 2") for name in ("args", "kwargs")})
    now, edited = jobs.schedules.get("s"), options | {"limit": 2}
    assert (now.args, now.kwargs) == (["pw", edited], edited)


def test_a_mask_is_never_saved_or_moved_to_where_it_would_show(admin, jobs, work):
    jobs.job(name="log_in")(lambda password, **more: None)
    jobs.job(name="private", sensitive=True)(lambda address: None)
    jobs.schedules.save("a", job="log_in", every="1h", args=["pw"])
    jobs.schedules.save("b", job="private", every="1h", args=["pw"])
    assert invalid(edit(admin, "a", kwargs='{"token": "********"}')) == {"kwargs"}
    for name in "ab":
        assert invalid(edit(admin, name, job="greet")) == {"args"}
        assert admin.post(f"/schedules/{name}", json={"job": "greet"}).json["field"] == "args"
        shown = admin.get(f"/schedules/{name}")["schedule"]
        assert admin.post(f"/schedules/{name}", json={"args": shown["args"]}).status_code == 200
        assert jobs.schedules.get(name).args == ["pw"]


@pytest.mark.parametrize("name", ["a/pause", "..", "50% off?#", "~2F", "日報", "a\\b"])
def test_a_schedule_of_any_name_can_be_opened_and_deleted(admin, jobs, work, name):
    page = admin.press(admin.open("/new-schedule"), ADD, name=name, job="greet", every="1h")
    assert f"Schedules / {name} " in page.text
    admin.press(page, "Delete schedule")
    assert [schedule.name for schedule in jobs.schedules.list()] == ["tidy"]


def test_the_json_twin_saves_and_steers_schedules(admin, work):
    made = admin.post("/schedules/hi", json={"job": "greet", "cron": "0 8 * * *", "args": ["Ada"]})
    assert made.json["schedule"]["when"] == "Every day at 08:00 (UTC)"
    assert len(admin.get("/schedules/hi")["upcoming"]) == 5
    assert admin.post("/schedules/hi/run").json["run"]["state"] == "queued"
    assert "still waiting to start" in admin.post("/schedules/hi/run").json["message"]
    assert admin.post("/schedules/hi", json={"every": "soon"}).json["field"] == "every"
    assert admin.post("/schedules/hi", json=[1]).json["field"] == "body"
    assert admin.post("/schedules/tidy/delete").status_code == 400
    assert "Did you mean 'tidy'?" in admin.http.get(f"{ROOT}/api/schedules/tidi").json["error"]


def test_a_schedule_removed_from_the_code_can_be_kept(admin, jobs, make_app, database_url):
    earlier = JobScheduler()
    earlier.hourly(name="poll")(lambda: None)
    with make_app(database_url, earlier).app_context():
        earlier.schedules.list()
    jobs.job(name="poll")(lambda: None)
    assert "Removed from code" in admin.open("/schedules").text
    assert admin.post("/schedules/poll/resume").status_code == 409
    edit(admin, "poll", enabled="on")
    kept = admin.get("/schedules/poll")["schedule"]
    assert (kept["enabled"], kept["declared"], kept["cron"]) == (True, False, "0 * * * *")


def test_a_pause_outlasts_a_deploy_that_changes_the_cron_line(admin, work, make_app, database_url):
    admin.press(admin.open("/schedules"), "Pause")
    deployed = JobScheduler()
    deployed.cron("0 4 * * *", name="tidy")(lambda: None)
    with make_app(database_url, deployed).app_context():
        tidy = deployed.schedules.get("tidy")
    assert (tidy.cron, tidy.enabled, tidy.next_at) == ("0 4 * * *", False, None)


def test_a_zone_that_this_host_lacks_is_named_and_can_be_changed(admin, jobs, shop, work):
    record = jobs.schedules.save("far", job="greet", cron="0 8 * * *", timezone="Asia/Tokyo").record
    far = record._replace(edits=record.edits.replace("Asia/Tokyo", "Asia/Atlantis"))
    shop.extensions["jobs"].database.write(schedules.save, far)
    for page in ("/", "/schedules"):
        assert "Not on this host" in admin.open(page).text
    edit(admin, "far", timezone="Asia/Seoul")
    assert jobs.schedules.get("far").timezone == "Asia/Seoul"


def test_two_tabs_that_change_different_parts_of_an_interval_keep_both(admin, jobs, work):
    jobs.schedules.save("often", job="greet", every="1h", starting_at="02:00")
    one, other = admin.open("/schedules/often"), admin.open("/schedules/often")
    admin.press(one, "Save changes", every="2h")
    admin.press(other, "Save changes", starting_at="03:00")
    saved = jobs.schedules.get("often")
    assert (saved.every.total_seconds(), saved.starting_at.hour) == (7200, 3)


def test_a_tab_does_not_put_back_a_kind_of_trigger_unasked(admin, jobs, work):
    jobs.schedules.save("often", job="greet", every="1h")
    page = admin.open("/schedules/often")
    jobs.schedules.save("often", cron="5 4 * * *")
    refused = admin.press(page, "Save changes", starting_at="03:00")
    assert (refused.status, jobs.schedules.get("often").cron) == (422, "5 4 * * *")
    admin.press(refused, "Save changes")
    assert jobs.schedules.get("often").describe() == "Every hour from 03:00 (UTC)"


def test_run_now_on_an_events_schedule_asks_for_the_arguments(admin, jobs):
    jobs.on("order.paid", name="thank")(lambda order_id: None)
    page = admin.press(admin.open("/schedules/thank"), "Run now")
    assert "gets its arguments from the event 'order.paid'" in page.text
    admin.press(page, "Run now", **{"arg.order_id": "7"})
    assert [run.kwargs for run in jobs.runs.list()] == [{"order_id": 7}]


def test_a_new_schedule_has_none_of_a_deleted_namesakes_history(admin, jobs, work):
    jobs.schedules.save("often", job="greet", every="1h")
    old = jobs.schedules.run_now("often")
    jobs.schedules.delete("often")
    jobs.schedules.save("often", job="refuse", every="1h")
    assert "It has not run yet" in admin.open("/schedules/often").text
    assert jobs.schedules.run_now("often").state == "queued"
    assert old.refresh().schedule == "often (deleted)"


def test_the_page_says_all_that_applies_to_a_schedule(admin, jobs):
    jobs.cron("0 0 29 2 *", name="leap", retry_in=["1m", "10m"])(lambda: None)
    page = admin.open("/schedules/leap")
    assert page.fields("Save changes")["retry_in"] == "1m, 10m"
    assert "29 Feb 2040" in page.text
    assert "(no change)" in admin.press(page, "Save changes").text
    assert "and so do their retries" in admin.press(page, "Pause").text


def test_commands_keep_the_unsaved_edits(admin, jobs, work):
    page = admin.press(admin.open("/schedules/tidy"), "Pause", title="Sweep", attempts="many")
    assert (jobs.schedules.get("tidy").enabled, jobs.schedules.get("tidy").title) == (
        False,
        "Tidy up",
    )
    page = admin.press(page, "Run now")
    assert ("Nothing was run" in page.text, jobs.runs.count()) == (True, 0)
    page = admin.press(page, "Resume")
    assert page.fields(SAVE)["attempts"] == "many"
    admin.press(page, SAVE, attempts="")
    tidy = jobs.schedules.get("tidy")
    assert (tidy.enabled, tidy.title, tidy.edited) == (True, "Sweep", {"title"})


@pytest.mark.parametrize(
    ("typed", "when"),
    [
        ({"starting_at": "08:00"}, "Every week on Thursday at 08:00 (UTC)"),
        ({"starting_at": "23:30"}, "Every week on Thursday at 23:30 (UTC)"),
        ({"starting_at": ""}, "Every week on Thursday at 09:00 (UTC)"),
        ({"timezone": "Pacific/Auckland"}, "Every week on Thursday at 09:00 (Pacific/Auckland)"),
        ({"every": "2w"}, "Every 2 weeks on Thursday at 09:00 (UTC)"),
    ],
)
@pytest.mark.parametrize("days_later", [0, 1, 10])
def test_an_edit_of_a_weekly_interval_keeps_its_day_and_marks_one_field(
    admin, jobs, clock, drain, typed, when, days_later
):
    clock.now += timedelta(days=2)
    jobs.every("1w", starting_at="09:00", name="report")(lambda: None)
    jobs.schedules.list()
    clock.now += timedelta(days=days_later)
    drain()
    text = edit(admin, "report", **typed).text
    assert (when in text, f"report ({', '.join(typed)})." in text) == (True, True)
    saved = jobs.schedules.get("report")
    assert saved.edited == set(typed)
    assert saved.next_at.astimezone(ZoneInfo(saved.timezone)).strftime("%A") == "Thursday"


def test_a_schedule_whose_job_is_gone_says_so_and_cannot_be_revived(
    admin, jobs, shop, work, make_app, database_url, drain
):
    earlier = JobScheduler()
    earlier.hourly(name="old")(lambda: None)
    with (app := make_app(database_url, earlier)).app_context():
        earlier.schedules.save("extra", job="old", every="1h", delay="1h")
    drain()
    for name in ("old", "extra"):
        assert "It cannot run" in admin.open(f"/schedules/{name}").text
        assert admin.get(f"/schedules/{name}")["upcoming"] == []
        assert invalid(edit(admin, name, enabled="on", title="Revived")) == {"job"}
    assert [schedule["name"] for schedule in admin.get("/")["next"]] == ["tidy"]
    statuses = [admin.post(f"/schedules/extra/{c}").status_code for c in ("pause", "resume", "run")]
    assert statuses == [200, 400, 400]
    for line in ("resume extra", "run extra", "schedule extra --every 2h"):
        assert "cannot run" in shop.test_cli_runner().invoke(args=f"jobs {line}").output

    (worker := driver.heartbeat(app, "worker", 1)).beat()
    assert admin.post("/schedules/extra/resume").json["schedule"]["next_at"]
    worker.sign_off()
    assert "It cannot run" not in edit(admin, "extra", job="greet").text


def test_a_backfill_first_says_how_many_runs_it_makes(admin, jobs, work, clock):
    assert admin.follow(admin.open("/schedules/tidy").link("backfill")).form("Count the runs")
    too_many = admin.open("/schedules/tidy/backfill?start=1990-01-01&end=2030-01-01")
    assert "limit of 10,000" in too_many.text
    assert (too_many.status, too_many.fields("Count the runs")["start"]) == (422, "1990-01-01")
    week = "/schedules/tidy/backfill?start=2029-12-01&end=2029-12-08"
    assert admin.get(week)["count"] == 7
    page = admin.open(week)
    assert "That makes 7 runs , from Sat 01 Dec 2029, 03:00" in page.text
    assert jobs.runs.count() == 0
    for _ in range(2):  # A double click.
        listed = admin.press(page, "Queue 7 runs")
    assert listed.text.count("backfill of") == jobs.runs.count() == 7
    day = {"start": "2029-12-01", "end": "2029-12-02"}
    assert admin.post("/schedules/tidy/backfill", json=day).json["count"] == 1
    assert admin.post("/schedules/tidy/backfill", json={}).status_code == 400
    stale = admin.open(week)
    jobs.schedules.save("tidy", every="1m")
    assert admin.press(stale, "Queue 7 runs").status == 409


def test_an_old_page_does_not_act_on_a_schedule_that_has_changed(admin, jobs, work):
    jobs.schedules.save("tidy", title="Tidy")
    jobs.schedules.save("hello", job="greet", every="1d")
    tidy, hello, both = (admin.open(f"/schedules{path}") for path in ("/tidy", "/hello", ""))
    for name in ("tidy", "hello"):
        jobs.schedules.save(name, job="refuse")
    for page, button in (
        *((tidy, "Reset schedule"), (tidy, "Run now")),
        *((hello, "Delete schedule"), (both, "Run now")),
    ):
        assert admin.press(page, button).status == 409
    assert admin.press(both, "Pause").status == 200
    assert (jobs.runs.count(), {s.job for s in jobs.schedules.list()}) == (0, {"refuse"})


def test_run_now_says_that_it_has_brought_a_retry_forward(admin, jobs, clock, drain):
    jobs.daily(lambda: 1 / 0, name="report", at="13:00", attempts=3, retry_in="5h")
    drain()
    clock.now += timedelta(hours=1)
    drain()
    assert "brought forward instead" in admin.press(admin.open("/schedules"), "Run now").text
    assert jobs.runs.count() == 1


def test_meta_is_masked_and_a_mask_that_comes_back_keeps_its_value(admin, jobs, work):
    meta = {"tenant": 42, "api_key": "zq81xw-123"}
    jobs.schedules.save("hello", job="greet", every="1d", key="for zq81xw-123", meta=meta)
    page, shown = admin.open("/schedules/hello"), admin.get("/schedules/hello")["schedule"]
    assert f'{{"tenant": 42, "api_key": "{MASK}"}}' in page.text
    assert "zq81xw" not in page.html + str(shown)
    admin.post("/schedules/hello", json={"key": shown["key"], "meta": shown["meta"] | {"a": 1}})
    saved = jobs.schedules.get("hello")
    assert (saved.key, saved.meta) == ("for zq81xw-123", meta | {"a": 1})


def test_a_declared_argument_is_shown_unless_it_may_hold_a_secret(admin, jobs, monkeypatch):
    monkeypatch.setenv("FEED", 'zq81"xw\n')
    monkeypatch.setenv("SHORT", "europ")
    kwargs = {"feed": {"urls": ['/a/zq81"xw']}, "login": {"password": "p"}, "page": {"size": 5}}
    jobs.daily(lambda *args, **kwargs: None, name="sync", args=["europe", 42], kwargs=kwargs)
    run = jobs.schedules.run_now("sync")
    expected = ["europe", 42], {"feed": MASK, "login": MASK, "page": {"size": 5}}
    for shown in (admin.get("/schedules/sync")["schedule"], admin.get(f"/runs/{run.id}")["run"]):
        assert (shown["args"], shown["kwargs"]) == expected

    typed = admin.open("/schedules/sync").fields(SAVE)["kwargs"].replace("5", "6")
    edit(admin, "sync", args='[42, "europe", "new"]', kwargs=typed)
    saved = jobs.schedules.get("sync")
    assert (saved.args, saved.kwargs) == ([42, "europe", "new"], kwargs | {"page": {"size": 6}})
    assert not [word for word in ("zq81", "password") if word in saved.record.edits]
