"""The pages work inside whatever app they are given, wherever they are put."""

import pytest
from flask import Blueprint, Flask, request
from jinja2 import DictLoader
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_jobs.admin import admin_link
from tests.admin.visitor import ROOT, Page, Visitor


@pytest.mark.parametrize("root", ["", "/ops/queue", "/staff/admin/jobs", "/shop/admin/jobs"])
def test_the_pages_work_wherever_they_are_mounted(make_app, jobs, work, tmp_path, root):
    app, base = make_app(f"sqlite:///{tmp_path / 'jobs.sqlite3'}", JOBS_MODE="off"), ""
    if root.startswith("/staff"):
        staff = Blueprint("staff", __name__, url_prefix="/staff")
        staff.register_blueprint(jobs.blueprint, name="queue")
        app.register_blueprint(staff)
    elif root.startswith("/shop"):
        app.register_blueprint(jobs.blueprint)
        base = "/shop"
        app.wsgi_app = DispatcherMiddleware(Flask("other"), {base: app.wsgi_app})
    else:
        app.register_blueprint(jobs.blueprint, url_prefix=root)
    admin = Visitor(app, root)
    overview = admin.follow(admin_link(app, f"http://localhost{base}"))
    assets = [found.get("href") or found["src"] for tag, found in overview.tags if tag == "link"]
    for url in {*overview.links, *assets} - {"#main"}:
        assert url.startswith(f"{root}/")
        assert admin.follow(url).status == 200
    listed = admin.press(admin.open("/schedules?search=ti"), "Pause")
    assert "Paused the schedule tidy." in listed.text
    assert listed.fields("Search")["search"] == "ti"


def test_behind_a_proxy_links_keep_its_prefix_and_cookies_are_secure(site, jobs):
    site.wsgi_app = ProxyFix(site.wsgi_app, x_prefix=1)
    jobs.admin_guard(lambda: True)
    headers = {"X-Forwarded-Prefix": "/shop", "X-Forwarded-Proto": "https"}
    response = site.test_client().get(f"{ROOT}/", headers=headers)
    assert Page(response).link("/runs") == f"/shop{ROOT}/runs"
    assert response.headers["Set-Cookie"].startswith("__Host-jobs_csrf=")
    assert "Secure" in response.headers["Set-Cookie"]


def test_the_apps_templates_hooks_and_handlers_do_not_break_the_pages(site, jobs, work):
    site.jinja_loader = DictLoader({"layout.html": "theirs", "overview.html": "theirs"})
    site.jinja_env.autoescape = False
    site.context_processor(lambda: 1 / 0)
    site.before_request(lambda: request.form.get("a hook that reads the body"))
    for trouble in (Exception, 400, 403, 404, 413):
        site.register_error_handler(trouble, lambda error: ("theirs", 418))
    admin = Visitor(site)
    assert "admin_guard" in admin.open("/").text
    jobs.admin_guard(lambda: True)
    assert "Overview" in admin.open("/").text
    assert "no such run" in admin.open("/runs/gone").text
    assert admin.open("/runs?state=odd").status == 400
    assert admin.press(admin.open("/schedules"), "Pause", padding="x" * 2**22).status == 413
    assert "Paused" in admin.press(admin.open("/schedules"), "Pause").text


def test_a_guard_is_enough_without_a_secret_key(site, jobs, work):
    site.secret_key = None
    jobs.admin_guard(lambda: True)
    admin = Visitor(site)
    assert "Paused the schedule tidy." in admin.press(admin.open("/schedules"), "Pause").text


def test_two_apps_share_the_blueprint_and_each_shows_its_own_runs(
    site, make_app, jobs, work, tmp_path
):
    other = make_app(f"sqlite:///{tmp_path / 'other.sqlite3'}", JOBS_MODE="off")
    other.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    with other.app_context():
        work.greet.enqueue()
    assert [len(Visitor(app).get("/runs")["runs"]) for app in (site, other)] == [0, 1]
