"""Who gets to the pages: nobody, until a guard or a link says so."""

import asyncio
import sys
import time
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa
from flask import abort, redirect, request
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from werkzeug.test import Client

from flask_jobs import current_run
from flask_jobs.admin import tokens
from flask_jobs.hosts.standalone import tick
from tests.admin.visitor import ROOT, Page, Visitor, every_route


def cli(app, *arguments):
    return app.test_cli_runner().invoke(args=["jobs", *arguments])


def new_link(app):
    link = urlsplit(cli(app, "admin-link").stdout.strip())
    return f"{link.path}?{link.query}"


@pytest.mark.parametrize("guard", [None, lambda: False], ids=["no guard", "a guard"])
def test_no_route_is_open_to_a_stranger(site, jobs, guard):
    if guard:
        jobs.admin_guard(guard)
    routes = list(every_route(site))
    http = site.test_client()
    http.set_cookie("jobs_csrf", "x" * 32)
    headers = {"X-CSRF-Token": "x" * 32}
    answers = {http.open(url, method=how, headers=headers).status_code for how, url, _ in routes}
    assert len(routes) > 50
    assert answers == {403}


def test_the_refusal_tells_a_developer_both_ways_in(site):
    stranger = Visitor(site)
    for text in (stranger.open("/").text, stranger.http.get(f"{ROOT}/api/runs").json["error"]):
        assert "admin_guard" in text
        assert "flask jobs admin-link" in text


@pytest.mark.parametrize("verdict", [None, 1, "yes", ("Forbidden", 403), [True], lambda: True])
def test_only_true_lets_in(site, jobs, verdict):
    jobs.admin_guard(lambda: verdict)
    assert Visitor(site).open("/").status == 403


@pytest.mark.parametrize("verdict", [1, "hunter2", ("Forbidden", 403), sa.column("level") > 1])
def test_a_verdict_that_may_have_meant_yes_is_logged_by_its_type(site, jobs, verdict, caplog):
    jobs.admin_guard(lambda: verdict)
    assert Visitor(site).open("/").status == 403
    [logged] = caplog.messages
    assert f"admin_guard returned a value of type {type(verdict).__name__}," in logged
    assert "hunter2" not in logged


@pytest.mark.parametrize("verdict", [True, False, None, 0, "", redirect("/login")])
def test_a_plain_verdict_is_not_logged(site, jobs, verdict, caplog):
    jobs.admin_guard(lambda: verdict)
    site.test_client().get(f"{ROOT}/")
    assert caplog.messages == []


def test_an_async_guard_is_awaited_as_the_app_awaits_its_views(site, jobs):
    site.async_to_sync = lambda function: lambda: asyncio.run(function())

    @jobs.admin_guard
    async def is_operator():
        await asyncio.sleep(0)
        return request.args["user"] == "ada"

    assert [Visitor(site).open(f"/?user={user}").status for user in ("ada", "bob")] == [200, 403]


def test_an_async_guard_lets_nobody_in_without_flasks_async_extra(site, jobs, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "asgiref.sync", None)

    @jobs.admin_guard
    async def is_operator():
        return True

    assert Visitor(site).open("/").status == 500
    assert "'async' extra" in caplog.text


def test_a_guard_that_raises_keeps_the_pages_closed(site, jobs):
    jobs.admin_guard(lambda: 1 / 0)
    assert Visitor(site).open("/").status == 500


def test_a_response_from_the_guard_is_returned_without_our_content_policy(site, jobs):
    jobs.admin_guard(lambda: redirect("/login"))
    response = site.test_client().get(f"{ROOT}/runs")
    assert (response.status_code, response.location) == (302, "/login")
    assert "Content-Security-Policy" not in response.headers


def test_flask_login_guards_the_pages_and_names_who_made_a_change(site, jobs, work, caplog):
    class User(UserMixin):
        def __init__(self, name):
            self.id = name

    manager = LoginManager(site)
    manager.user_loader(User)
    manager.login_view = "login"
    site.add_url_rule("/login", "login", lambda: "Who are you?")
    site.add_url_rule("/as/<name>", "become", lambda name: str(login_user(User(name))))
    jobs.admin_guard(login_required(lambda: current_user.id == "ada"))

    visitor = Visitor(site)
    assert visitor.open("/").text == "Who are you?"
    assert visitor.open("/health").status == 403  # A monitor would take that page for health.
    visitor.follow("/as/bob")
    assert visitor.open("/").status == 403
    visitor.follow("/as/ada")
    visitor.press(visitor.open("/schedules"), "Pause")
    assert "Paused the schedule tidy. (by user 'ada' at 127.0.0.1)" in caplog.messages


def test_a_monitor_is_not_redirected_by_a_guard_that_raises(site, jobs):
    jobs.admin_guard(lambda: abort(redirect("/login")))
    assert [
        site.test_client().get(f"{ROOT}/{view}").status_code for view in ("runs", "health")
    ] == [302, 403]


def test_a_link_lets_one_browser_in_once(shop, jobs):
    shop.config["JOBS_MODE"] = "off"
    shop.register_blueprint(jobs.blueprint)
    link, first, second = new_link(shop), Visitor(shop), Visitor(shop)
    second.http.head(link)
    assert "Overview" in first.follow(link).text
    assert first.follow(link).status == 200
    assert "has been used" in second.follow(link).text
    assert second.open("/runs").status == 403


def test_a_link_lasts_five_minutes_and_a_visit_twelve_hours(site, monkeypatch):
    early, late, visitor, start = new_link(site), new_link(site), Visitor(site), time.time()
    monkeypatch.setattr(time, "time", lambda: start + 280)
    assert visitor.follow(early).status == 200
    monkeypatch.setattr(time, "time", lambda: start + 301)
    assert Visitor(site).follow(late).status == 403
    assert visitor.open("/").status == 200
    monkeypatch.setattr(time, "time", lambda: start + 13 * 3600)
    assert visitor.open("/").status == 403


def test_signing_out_ends_the_visit_for_every_copy_of_its_cookie(site):
    visitor, copy, colleague = Visitor(site), Visitor(site), Visitor(site)
    page, _ = visitor.follow(new_link(site)), colleague.follow(new_link(site))
    cookie = visitor.http.get_cookie("jobs_admin", path=f"{ROOT}/")
    copy.http.set_cookie("jobs_admin", cookie.value)
    assert copy.open("/").status == 200

    assert "Signed out" in visitor.press(page, "Sign out").text
    assert [each.open("/").status for each in (visitor, copy, colleague)] == [403, 403, 200]


def test_two_apps_on_one_host_have_a_visit_each(site, make_app, jobs, tmp_path):
    other = make_app(f"sqlite:///{tmp_path / 'other.sqlite3'}", JOBS_MODE="off")
    other.register_blueprint(jobs.blueprint)
    apps = {"localhost:5000": site, "localhost:5001": other}
    browser = Client(lambda environ, start: apps[environ["HTTP_HOST"]](environ, start))

    def status(host, path=f"{ROOT}/"):
        return browser.get(path, base_url=f"http://{host}").status_code

    for host, app in apps.items():
        assert status(host) == 403
        assert status(host, f"{ROOT}/enter?token={tokens.new_link(app)}") == 303
    assert list(map(status, apps)) == [200, 200]

    first = browser.get_cookie("jobs_admin_5000", path=f"{ROOT}/")
    browser.set_cookie("jobs_admin_5001", first.value, path=f"{ROOT}/")
    assert status("localhost:5001") == 403


def test_a_reader_sees_every_page_and_can_change_nothing(site, jobs, work):
    jobs.admin_guard(lambda: "read")
    jobs.admin_guard(lambda: True)
    with site.app_context():
        run = jobs.job(lambda: current_run.step("one", int), name="flow").enqueue()
        tick(site.extensions["jobs"])
    names = {"run_id": run.id, "schedule_name": "tidy", "job_name": "greet"}
    query = {"waiting_for": "x", "from_step": "one", "start": "2020-01-01", "end": "2020-01-03"}
    reader = Visitor(site)
    csrf = {"X-CSRF-Token": reader.get("/csrf")["token"]}
    for method, url, view in every_route(site, **names):
        response = reader.http.open(url, method=method, headers=csrf, query_string=query)
        if method == "POST" or view in ("tick", "run_status", "enter"):
            assert response.status_code == 403, url
        else:
            assert response.status_code == 200, url
            forms = Page(response).forms if response.mimetype == "text/html" else []
            assert {button for form in forms for button in form["buttons"]} <= {"Filter", "Search"}


def test_the_api_token_opens_only_the_api_and_needs_no_csrf_token(site, jobs, work, caplog):
    jobs.admin_guard(lambda: False)
    http, token = site.test_client(), cli(site, "token", "api").stdout.strip()

    def enqueue(token):
        headers = {"Authorization": f"Bearer {token}"}
        return http.post(f"{ROOT}/api/runs", json={"job": "greet"}, headers=headers).status_code

    assert enqueue(token) == 200
    assert "of greet. (by the API token at 127.0.0.1)" in caplog.text
    assert enqueue(cli(site, "token", "monitor").stdout.strip()) == 403
    assert http.get(f"{ROOT}/runs", headers={"Authorization": f"Bearer {token}"}).status_code == 403
    assert http.get(f"{ROOT}/api/runs?token={token}").status_code == 403
    cli(site, "token", "api", "--revoke")
    assert enqueue(token) == 403


def test_a_link_never_bypasses_a_guard(site, jobs):
    inside, unused = Visitor(site), new_link(site)
    assert inside.follow(new_link(site)).status == 200
    jobs.admin_guard(lambda: False)
    assert inside.open("/").status == 403
    assert Visitor(site).follow(unused).status == 403
    result = cli(site, "admin-link")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "admin_guard" in result.stderr


def test_a_link_needs_a_secret_key_and_the_blueprint(site, make_app, tmp_path):
    site.secret_key = None
    assert "SECRET_KEY" in cli(site, "admin-link").stderr
    bare = make_app(f"sqlite:///{tmp_path / 'other.sqlite3'}")
    assert "register_blueprint" in cli(bare, "admin-link").stderr


@pytest.mark.parametrize(
    ("config", "arguments", "start"),
    [
        ({}, [], "http://127.0.0.1:5000"),
        ({"SERVER_NAME": "shop.test", "PREFERRED_URL_SCHEME": "https"}, [], "https://shop.test"),
        ({"JOBS_BASE_URL": "https://shop.test/store/"}, [], "https://shop.test/store"),
        ({}, ["--base-url", "http://localhost:8000"], "http://localhost:8000"),
    ],
)
def test_a_link_points_to_where_the_app_is_served(site, config, arguments, start):
    site.config.update(config)
    assert cli(site, "admin-link", *arguments).stdout.startswith(f"{start}{ROOT}/enter?token=")


def test_no_kind_of_token_stands_in_for_another(site, work):
    client = site.extensions["jobs"]
    with site.test_request_context():
        status = work.greet.enqueue().status_url().rpartition("/")[2]
    issued = {
        "run_status": status,
        "enter": tokens.new_link(site),
        "tick": tokens.issue(client, tokens.Scope.TICK),
        "health metrics": tokens.issue(client, tokens.Scope.MONITOR),
    }
    for views, token in issued.items():
        opened = set()
        for method, url, view in every_route(site, token=token):
            http = site.test_client()
            http.set_cookie("jobs_admin", token)
            if http.open(url, method=method, query_string={"token": token}).status_code != 403:
                opened.add(view)
        assert opened == set(views.split())


@pytest.mark.parametrize("base_url", ["http://[::1", "http://shop..test"])
def test_a_mistyped_host_in_the_base_url_gets_a_message(site, base_url):
    assert "has no valid host" in cli(site, "admin-link", "--base-url", base_url).stderr
