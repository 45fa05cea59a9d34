"""Groups of failures, and commands that do just what they say."""

from datetime import timedelta

import pytest

from flask_jobs import Fail, current_run
from flask_jobs.admin.views import commands as views
from flask_jobs.client import commands
from flask_jobs.lifecycle import steering
from tests.support import driver


@pytest.fixture
def fail(work, drain):
    def fail(*errors, **options):
        runs = [work.refuse.using(**options).enqueue(error) for error in errors]
        drain()
        return runs

    return fail


def groups(admin, query=""):
    return [(g["count"], g["texts_differ"]) for g in admin.get(f"/failures?{query}")["groups"]]


def test_discarding_one_status_code_spares_the_other(admin, jobs, fail):
    fail(*["Order 1: HTTP 503"] * 3)
    page = admin.open("/failures")
    fail(*(f"Order {n}: HTTP 402" for n in (7, 8)))
    assert "Discard 3 runs?" in admin.follow(page.link("discard?state=failed&job=")).text
    jobs.runs.discard_all(error="503")
    fail(*(f"Order {n}: HTTP 503" for n in (1, 2, 3)))
    assert groups(admin) == groups(admin, "search=refuse") == [(3, True), (2, True)]
    assert groups(admin, "error=http 402") == [(2, True)]
    page = admin.open("/failures")
    assert page.text.count("The texts differ") == 2

    question = admin.follow(page.link("discard?state=failed&job=refuse&failure"))
    assert "Discard 3 runs?" in question.text
    assert ("HTTP 503" in question.text, "HTTP 402" in question.text) == (True, False)
    assert "Discarded 3 runs" in admin.press(question, "Discard 3 runs").text
    assert jobs.runs.count(error="HTTP 402") == jobs.runs.count() == 2


def test_failures_that_an_older_worker_stored_are_all_grouped(admin, shop, work):
    work.refuse.enqueue_many([()] * 850)
    statement = """UPDATE flask_jobs.runs SET stage = 'failed', finished_at = 1, error = CASE WHEN
        id IN (SELECT id FROM flask_jobs.runs ORDER BY id LIMIT 300) THEN 'old' ELSE 'new' END"""
    shop.extensions["jobs"].database.write(lambda db: db.rows(statement))
    assert groups(admin) == [(550, False), (300, False)]


@pytest.mark.sqlite_only
def test_the_error_of_a_sensitive_job_cannot_be_found_or_told_apart(admin, jobs, drain):
    @jobs.job(sensitive=True)
    def charge(name):
        raise Fail(f"{name} is broke")

    charge.enqueue_many([("Ada",), ("Bob",)])
    drain()
    assert (groups(admin), groups(admin, "error=Ada")) == ([(2, False)], [])


def test_a_command_spares_runs_that_matched_only_after_the_question(admin, work, fail, clock):
    earlier = work.refuse.using(delay="1m").enqueue()
    _, retried = fail("no", "no")
    question = admin.open("/runs/all/discard?state=failed")
    clock.now += timedelta(minutes=1)
    retried.retry()
    [later] = fail("no")

    text = admin.press(question, "Discard 2 runs").text
    assert "Discarded 1 run (state failed). 1 run no longer matched." in text
    assert {run["id"] for run in admin.get("/runs")["runs"]} == {earlier.id, retried.id, later.id}


def test_a_cancel_spares_a_run_that_was_retried_after_the_question(admin, work, fail, clock):
    [retried], waiting = fail("no"), work.refuse.enqueue_many([(), ()])
    question = admin.open("/runs/all/cancel?job=refuse")
    clock.now += timedelta(seconds=1)
    assert waiting[0].cancel()
    assert retried.retry()
    assert "Cancelled 1 run" in admin.press(question, "Cancel 2 runs").text
    assert retried.refresh().state == "queued"


@pytest.mark.sqlite_only
def test_the_question_on_a_group_names_its_commonest_texts(admin, fail):
    fail(*(f"Order {n} is late" for n in (7, 7, 9, 8)))
    question = admin.follow(admin.open("/failures").link("discard?state=failed&job=refuse&failure"))
    assert "2 refuse Fail: Order 7 is late 1 refuse Fail: Order 8 is late" in question.text


@pytest.mark.sqlite_only
def test_more_runs_than_were_counted_are_never_changed(admin, jobs, fail, clock):
    _, second = fail("no", "no")
    second.retry()
    question = admin.open("/runs/all/discard?state=failed")
    fail()  # By the clock, this is no later than the question.
    assert "2 runs match now, not 1" in admin.press(question, "Discard 1 run").text
    assert jobs.runs.count() == 2


@pytest.mark.sqlite_only
def test_a_run_that_changes_during_a_command_is_spared(jobs, fail, monkeypatch):
    [run] = fail("no")
    scans = commands.scans

    def scan_and_then_cancel(client, *arguments):
        yield from scans(client, *arguments)
        client.database.write(steering.retry, [run.id])
        run.cancel()

    monkeypatch.setattr(commands, "scans", scan_and_then_cancel)
    assert jobs.runs.discard_all(state="failed") == 0


@pytest.mark.sqlite_only
def test_running_runs_are_only_asked_to_stop(admin, work, claim):
    work.greet.enqueue_many([()] * 4)
    claim(3)
    text = admin.press(admin.open("/runs/all/cancel?job=greet"), "Cancel 4 runs").text
    assert "Cancelled 1 run (job greet). Asked 3 running runs to stop" in text


@pytest.mark.sqlite_only
def test_running_children_are_only_asked_to_stop(admin, shop, jobs, work, claim):
    jobs.job(lambda: current_run.gather("all", [work.greet.prepare()] * 2), name="parent").enqueue()
    jobs.schedules.pause("tidy")
    driver.inline_worker(shop).step()
    claim(2)
    answer = admin.post("/runs/all/cancel?job=parent").json
    assert (answer["count"], answer["stopping"]) == (3, 2)


@pytest.mark.sqlite_only
def test_a_retry_says_why_it_left_runs_that_share_a_name(admin, fail):
    for _ in range(3):
        fail("no", name="Product upload")
    text = admin.press(admin.open("/runs/all/retry?state=failed"), "Retry 3 runs").text
    assert "Retried 1 run (state failed). 2 runs could not be retried" in text
    assert "only one unfinished run may have the name 'Product upload'" in text


@pytest.mark.sqlite_only
def test_running_later_runs_now_is_not_called_a_retry(admin, work):
    run = work.greet.using(delay="1h").enqueue()
    question = admin.follow(admin.open("/runs?state=later").link("/all/retry"))
    done = admin.press(question, "Run 1 run now")
    assert "etr" not in question.text + done.text
    assert run.refresh().record.stage == "ready"


@pytest.mark.sqlite_only
def test_a_command_on_all_spares_what_does_not_match_or_came_after_the_question(admin, work):
    meant, other = work.greet.enqueue(), work.refuse.enqueue()
    question = admin.follow(admin.open("/runs?job=greet").link("/all/cancel"))
    newer = work.greet.enqueue()
    admin.press(question, "Cancel 1 run")
    states = [run.refresh().state for run in (meant, other, newer)]
    assert states == ["cancelled", "queued", "queued"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "options",
    [{"query_string": "jobs=refuse"}, {"query_string": "job="}, {"json": {"job": "refuse"}}],
)
def test_a_mistyped_filter_never_widens_a_command(admin, work, options):
    run = work.greet.enqueue()
    assert admin.post("/runs/all/cancel", **options).status_code == 400
    assert run.refresh().state == "queued"


@pytest.mark.sqlite_only
def test_a_command_on_very_many_runs_stops_in_time_and_says_so(admin, work, monkeypatch):
    monkeypatch.setattr(views, "_APPLY_FOR", -1)
    work.greet.enqueue_many([()] * 250)
    first, second = (admin.post("/runs/all/cancel?job=greet").json for _ in range(2))
    assert (first["count"], first["complete"]) == (200, False)
    assert "More remain" in first["message"]
    assert (second["count"], second["complete"]) == (50, True)


@pytest.mark.sqlite_only
def test_a_command_that_no_longer_applies_says_why(admin, work, drain):
    run = work.greet.enqueue()
    stale = admin.open(f"/runs/{run.id}")
    drain()
    for _ in range(2):
        refused = admin.press(stale, "Cancel run")
        assert refused.status == 409
        assert "its state is succeeded" in refused.text


def test_a_double_click_is_one_command(admin, jobs, work):
    def click_twice(page, button, **typed):
        return [admin.press(page, button, **typed) for _ in range(2)][-1]

    page = click_twice(admin.open("/new-schedule"), "Add schedule", job="greet", every="1d")
    assert "Added the schedule greet" in page.text
    assert "Queued a run" in click_twice(page, "Run now").text
    assert jobs.runs.count() == 1
    admin.press(admin.open("/schedules/greet"), "Run now")
    assert jobs.runs.count() == 2
    assert "Deleted the schedule greet" in click_twice(page, "Delete schedule").text


@pytest.mark.sqlite_only
@pytest.mark.parametrize("path", ["/runs", "/runs/{id}"])
def test_an_old_run_now_does_not_revive_a_cancelled_run(admin, work, path):
    run = work.greet.using(delay="1h").enqueue()
    stale, seen = admin.open(path.format(id=run.id)), run.version
    run.cancel()
    assert admin.press(stale, "Run now").status == 409
    assert admin.post(f"/runs/{run.id}/retry", json={"version": seen}).status_code == 409
    assert run.refresh().state == "cancelled"
    assert admin.post(f"/runs/{run.id}/retry").json["run"]["state"] == "queued"


@pytest.mark.sqlite_only
def test_an_old_page_does_not_discard_a_later_failure(admin, work, drain):
    run = work.refuse.enqueue()
    drain()
    stale = admin.open("/runs")
    run.retry()
    drain()
    assert admin.press(stale, "Discard run").link(run.id)
    assert run.refresh().state == "failed"


@pytest.mark.sqlite_only
def test_a_discard_says_how_many_it_had_to_leave(admin, work, drain):
    for delay in (0, 60, 60):
        work.greet.using(delay=delay, meta={"tenant": 42}).enqueue()
    drain()
    answer = admin.post("/runs/all/discard?meta=tenant=42").json
    assert (answer["count"], answer["unfinished"]) == (1, 2)
    assert "Left 2 unfinished runs" in answer["message"]
