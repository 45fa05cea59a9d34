"""Status links, health, metrics and the tick URL."""

import sys
import time
from datetime import timedelta

import pytest
from flask import redirect
from prometheus_client.parser import text_string_to_metric_families

from flask_jobs import Fail, current_run
from tests.admin.visitor import ROOT, Visitor


@pytest.fixture
def stranger(admin, shop, jobs):
    jobs.admin_guard(lambda: redirect("/login"))
    return shop.test_client()


def token(app, *arguments):
    result = app.test_cli_runner().invoke(args=["jobs", "token", *arguments])
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def bearer(app, door):
    return {"Authorization": f"Bearer {token(app, door)}"}


def status_url(app, run, *arguments):
    with app.test_request_context():
        return run.status_url(*arguments)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("sensitive", [False, True])
def test_a_status_link_shows_state_progress_and_typed_messages_and_no_more(
    stranger, shop, jobs, drain, sensitive
):
    @jobs.job(sensitive=sensitive)
    def unpack(path):
        current_run.message("file", name="a.txt")
        current_run.log(path)
        current_run.progress(1, 4)
        raise Fail(path)

    url = status_url(shop, unpack.enqueue("private.zip"))
    assert stranger.get(url).json["state"] == "queued"
    drain()
    status = stranger.get(url).json
    assert (status["state"], status["finished"], status["more"]) == ("failed", True, False)
    assert status["progress"] == {"done": 1, "total": 4, "percent": 25}
    messages = [(message["kind"], message["data"]) for message in status["messages"]]
    assert messages == ([] if sensitive else [("file", {"name": "a.txt"})])
    assert "private" not in str(status)
    assert stranger.get(url, query_string={"after": status["after"]}).json["messages"] == []


@pytest.mark.sqlite_only
def test_a_status_link_ends_with_its_time_or_its_run(stranger, shop, work, monkeypatch):
    run = work.greet.enqueue()
    url, later = status_url(shop, run, "1m"), time.time() + 61
    run.cancel()
    run.discard()
    assert stranger.get(url).status_code == 404
    monkeypatch.setattr(time, "time", lambda: later)
    assert stranger.get(url).status_code == 403


def test_health_fails_without_a_worker_but_not_for_a_failed_run(
    stranger, shop, jobs, work, start_worker
):
    headers = bearer(shop, "monitor")
    down = stranger.get(f"{ROOT}/health", headers=headers)
    assert (down.status_code, down.json["problems"][0]["fault"]) == (503, "no_worker")
    assert (jobs.health().ok, jobs.health().problems[0].fault) == (False, "no_worker")
    start_worker()
    work.refuse.enqueue().wait(30)
    up = stranger.get(f"{ROOT}/health", headers=headers)
    assert (up.status_code, up.json["status"], jobs.health().ok) == (200, "ok", True)
    assert "Set-Cookie" not in up.headers


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("door", "path"), [("monitor", "metrics"), ("tick", "tick")])
def test_a_token_stays_the_same_until_it_is_revoked(stranger, shop, door, path):
    old = token(shop, door)
    assert token(shop, door) == old
    token(shop, door, "--revoke")
    assert stranger.get(f"{ROOT}/{path}?token={old}").status_code == 403
    assert stranger.get(f"{ROOT}/{path}?token={token(shop, door)}").status_code == 200
    assert stranger.get(f"{ROOT}/{path}?token={old}").status_code == 403


@pytest.mark.sqlite_only
def test_metrics_count_runs_that_are_long_gone(stranger, shop, jobs, work, drain):
    work.greet.enqueue_many([(), ()])
    drain()
    jobs.runs.discard_all()
    work.greet.using(queue='a "b"').enqueue()
    text = stranger.get(f"{ROOT}/metrics", headers=bearer(shop, "monitor")).text
    families = text_string_to_metric_families(text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["flask_jobs_runs_finished_total", "succeeded"] == 2
    assert found["flask_jobs_runs", "succeeded"] == 0
    assert found["flask_jobs_queue_depth", 'a "b"'] == 1


@pytest.mark.sqlite_only
def test_without_the_extra_metrics_say_how_to_install_it(stranger, shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    response = stranger.get(f"{ROOT}/metrics", headers=bearer(shop, "monitor"))
    assert response.status_code == 501
    assert 'pip install ".[metrics]"' in response.json["error"]


@pytest.mark.sqlite_only
def test_the_tick_url_does_what_is_due_before_it_answers_and_is_throttled(
    stranger, shop, work, clock
):
    headers, first = bearer(shop, "tick"), work.greet.enqueue()
    assert stranger.post(f"{ROOT}/tick", headers=headers).status_code == 200
    assert first.refresh().state == "succeeded"
    second = work.greet.enqueue()
    throttled = stranger.post(f"{ROOT}/tick", headers=headers)
    assert (throttled.status_code, throttled.headers["Retry-After"]) == (429, "5")
    assert second.refresh().state == "queued"
    clock.now += timedelta(seconds=5)
    assert stranger.get(f"{ROOT}/tick", headers=headers).status_code == 200
    assert second.refresh().state == "succeeded"


def test_an_outage_is_a_clear_503_that_ends_with_the_outage(own_postgres, make_app, jobs, work):
    app = make_app(own_postgres.url(), JOBS_MODE="off")
    app.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    admin, headers = Visitor(app), bearer(app, "monitor")
    link = status_url(app, work.greet.enqueue())
    own_postgres.stop()
    for path in ("/", "/runs", "/schedules", "/workers"):
        page = admin.open(path)
        assert page.status == 503
        assert "The jobs database is unavailable" in page.text
    for url in (f"{ROOT}/health", f"{ROOT}/metrics", link):
        response = app.test_client().get(url, headers=headers)
        assert (response.status_code, response.json["status"]) == (503, "down")
        assert "127.0.0.1" not in response.text
    with app.app_context():
        health = jobs.health()
    assert (health.ok, [problem.fault for problem in health.problems]) == (False, ["database"])
    own_postgres.start()
    assert admin.open("/").status == 200
