from datetime import timedelta

import pytest

from flask_jobs.model.pauses import Pause
from flask_jobs.store import pauses

pytestmark = pytest.mark.sqlite_only


def test_an_operator_pauses_a_queue_a_job_and_everything(admin, jobs, work, drain):
    run = work.greet.enqueue()
    page = admin.press(admin.open("/queues"), "Pause")
    assert "Paused the queue default. Running attempts go on" in page.text
    assert "Paused: the queue 'default'." in admin.open("/").text
    assert "The queue 'default' is paused." in admin.open(f"/runs/{run.id[:-2]}").text

    admin.post("/queues/pause", json={"job": "greet"})
    admin.press(admin.open("/queues"), "Pause them all")
    paused = admin.get("/queues")["paused"]
    assert (paused["all"], paused["queues"], paused["jobs"]) == (True, ["default"], ["greet"])
    metrics = admin.open("/metrics").text
    assert 'flask_jobs_queue_paused{queue="default"} 1.0' in metrics
    assert 'flask_jobs_job_paused{job_name="greet"} 1.0' in metrics
    assert admin.post("/queues/pause", json={"job": "gret"}).status_code == 404
    assert admin.post("/queues/pause", json={}).status_code == 400
    assert "Did you mean 'default'?" in admin.post("/queues/pause", json={"queue": "defualt"}).text

    admin.press(admin.open("/queues"), "Resume them all")
    drain()
    assert run.refresh().state == "succeeded"


def test_the_form_sets_dates_and_placement_and_keeps_the_rest_of_an_interval(admin, jobs, work):
    jobs.schedules.save("feed", job=work.greet, every="6h", starting_at="01:00")
    typed = {
        "every": "2h",
        "end": "2040-01-31 9:00",
        "queue": "night",
        "priority": "0",
        "host": "A, b",
    }
    page = admin.press(admin.open("/schedules/feed"), "Save changes", **typed)
    admin.press(page, "Save changes", title="Feed")

    saved = jobs.schedules.get("feed")
    assert saved.describe() == "Every 2 hours from 01:00 (UTC), until 2040-01-31 09:00"
    assert (saved.queue, saved.priority, saved.host) == ("night", 0, ("a", "b"))


def test_a_paused_job_that_has_left_the_code_can_be_resumed(admin, shop):
    shop.extensions["jobs"].database.write(pauses.add, Pause("job", "old"))
    assert "Resumed the job old" in admin.press(admin.open("/jobs"), "Resume").text


def test_a_key_is_paused_for_a_while_and_listed_with_the_other_pauses(admin, work, clock, drain):
    noisy, quiet = (work.greet.using(key=key).enqueue() for key in ("a&b", "c"))
    page = admin.press(admin.open("/jobs/greet"), "Add pause", key=" a&b ", until="10m")
    assert "Paused the key a&b of the job greet." in page.text
    assert "Key a&b of greet Ends" in admin.open("/queues").text
    words = "the key 'a&b' of the job 'greet' until 2030-01-07 12:10:00 UTC"
    for path in ("/", "/health"):
        assert words in admin.open(path).text
    assert 'flask_jobs_keys_paused{job_name="greet"} 1.0' in admin.open("/metrics").text
    shorter = admin.post("/queues/pause", json={"job": "greet", "key": "a&b", "until": 60})
    assert "lasts at least as long" in shorter.json["message"]
    for bad in ({"key": ""}, {"key": None}, {"until": "soon"}, {"until": "2020-01-01"}):
        assert admin.post("/queues/pause", json={"job": "greet"} | bad).status_code == 400
    assert admin.post("/queues/pause", json={"queue": "default", "key": "a"}).status_code == 400
    drain()
    assert (noisy.refresh().state, quiet.refresh().state) == ("queued", "succeeded")

    assert "Resumed the key a&b" in admin.press(page, "End pause").text
    admin.press(admin.open("/queues"), "Add pause", until="1h")
    assert admin.get("/queues")["paused"]["queues"] == ["default"]
    clock.now += timedelta(hours=1)
    drain()
    assert noisy.refresh().state == "succeeded"


def test_an_old_page_ends_no_pause_that_it_did_not_show(admin, jobs, work):
    work.greet.pause()
    stale = admin.open("/queues")
    work.refuse.using(key="a").pause()
    assert admin.press(stale, "Resume them all").status == 409
    page = admin.open("/queues")
    work.refuse.using(key="b").pause(until="1m")
    assert "There is none" in admin.press(page, "Resume them all").text
    assert "There was no pause" in admin.press(stale, "End pause").text
