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
    assert admin.get("/queues")["paused"] == {"all": True, "queues": ["default"], "jobs": ["greet"]}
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
