"""Forged requests, hostile text, secrets and oversized bodies."""

import pytest
from flask_wtf import CSRFProtect

from flask_jobs import Fail, current_run, masking
from flask_jobs.admin import tokens
from flask_jobs.secrets import MASK
from tests.admin.visitor import ROOT, Visitor, every_route

MARKUP = "\"'><img src=x onerror=alert(1)>{{7*7}}"


def crawl(admin):
    """Every page that links lead to, with its JSON twin."""
    waiting, pages = [f"{ROOT}/"], {}
    while waiting:
        if (url := waiting.pop()) not in pages and url.startswith(ROOT) and "/api/" not in url:
            pages[url] = page = admin.follow(url)
            assert page.status == 200, url
            # Tabs and commands multiply with each filter, and add no new kind of page.
            waiting += [link for link in page.links if link.count("&") == 0 or "failure=" in link]
    twins = (admin.http.get(url.replace(ROOT, f"{ROOT}/api", 1)) for url in pages)
    return pages, [twin.text for twin in twins if twin.status_code == 200]


@pytest.mark.parametrize("flask_wtf", ["absent", "automatic", "called by hand"])
def test_every_button_works_with_or_without_flask_wtf(site, jobs, work, flask_wtf):
    if flask_wtf != "absent":
        site.config["WTF_CSRF_CHECK_DEFAULT"] = flask_wtf == "automatic"
        csrf = CSRFProtect(site)
        if flask_wtf == "called by hand":
            site.before_request(csrf.protect)
    jobs.admin_guard(lambda: True)
    admin = Visitor(site)
    run = f"/runs/{work.greet.enqueue().id}"
    for path, button, typed, news in [
        (run, "Cancel run", {}, "Cancelled run"),
        (run, "Retry", {}, "Retried run"),
        ("/runs/all/cancel", "Cancel 1 run", {}, "Cancelled 1 run"),
        (run, "Discard run", {}, "Discarded run"),
        ("/schedules", "Pause", {}, "Paused the"),
        ("/schedules", "Resume", {}, "Resumed the"),
        ("/schedules", "Run now", {}, "Queued a run"),
        ("/schedules/tidy", "Save changes", {"title": "Sweep"}, "Saved the"),
        ("/schedules/tidy", "Reset schedule", {}, "Reset the"),
        ("/new-schedule", "Add schedule", {"job": "greet", "every": "1h"}, "Added the"),
        ("/schedules/greet", "Delete schedule", {}, "Deleted the"),
        ("/workers", "Switch to request mode", {}, "Switched to"),
        ("/workers", "Go back to JOBS_MODE (off)", {}, "Switched back"),
    ]:
        assert news in admin.press(admin.open(path), button, **typed).text


def test_the_tick_url_needs_no_cookie_under_csrf_protect(site):
    CSRFProtect(site)
    token = tokens.issue(site.extensions["jobs"], tokens.Scope.TICK)
    assert site.test_client().post(f"{ROOT}/tick?token={token}").status_code == 200


@pytest.mark.parametrize("flask_wtf", [False, True])
def test_a_change_without_the_token_is_refused_and_get_changes_nothing(site, jobs, work, flask_wtf):
    if flask_wtf:
        CSRFProtect(site)
    jobs.admin_guard(lambda: True)
    admin, run = Visitor(site), work.greet.enqueue()
    run.cancel()
    token, theirs = admin.get("/csrf")["token"], Visitor(site).get("/csrf")["token"]
    forgeries = [
        {},
        {"json": {}},
        {"data": {"_csrf": theirs}},
        {"data": {"_csrf": "é"}},
        {"data": {"_csrf": token}, "headers": {"Sec-Fetch-Site": "same-site"}},
    ]
    for method, url, _ in every_route(site, run_id=run.id, schedule_name="tidy"):
        admin.http.get(url, query_string={"_csrf": token, "mode": "request", "state": "cancelled"})
        if method == "POST":
            assert {admin.http.post(url, **forged).status_code for forged in forgeries} == {403}
            assert site.test_client().post(url, data={"_csrf": ""}).status_code == 403
    assert run.refresh().state == "cancelled"
    assert jobs.schedules.get("tidy").enabled
    assert admin.get("/workers")["switched_mode"] is None


@pytest.mark.parametrize("back", ["//example.com/admin/jobs/", "https://example.com/", "/logout"])
def test_a_button_never_leads_out_of_the_pages(site, jobs, work, back):
    jobs.admin_guard(lambda: True)
    admin = Visitor(site)
    data = {"_csrf": admin.get("/csrf")["token"], "back": back}
    response = admin.http.post(f"{ROOT}/schedules/tidy/pause", data=data)
    assert response.location == f"{ROOT}/schedules/tidy"


def test_whatever_a_job_wrote_is_shown_as_text(admin, jobs, drain):
    @jobs.job(name=f"job {MARKUP}", queue=MARKUP, category=MARKUP)
    def hostile(text, *, fail):
        current_run.log(text)
        current_run.message(text, **{text: text})
        if fail:
            raise Fail(text)
        return {text: text}

    jobs.schedules.save(MARKUP, job=hostile, every="1h", on=MARKUP, title=MARKUP,
                        args=[f"</textarea>{MARKUP}"], kwargs={"fail": False})  # fmt: skip
    hostile.using(name=MARKUP, key=MARKUP, meta={MARKUP: MARKUP}).enqueue(MARKUP, fail=True)
    drain()
    hostile.enqueue(MARKUP, fail=False)
    pages, _ = crawl(admin)
    pages["notice"] = admin.press(admin.open("/schedules"), "Pause")
    assert sum(MARKUP in page.text for page in pages.values()) > 15
    for url, page in pages.items():
        assert not [tag for tag in page.tags if "onerror" in tag[1] or "style" in tag[1]], url


def test_secrets_and_sensitive_runs_reach_no_page_and_no_json(admin, jobs, drain):
    hush = "hunter" + "2000"

    @jobs.job
    def connect(password, options):
        current_run.message("session", token=hush)
        return {"nested": [{"client_secret": hush}]}

    @jobs.job(sensitive=True)
    def reset(address, *, fail=False):
        current_run.log(address)
        current_run.message("sent", to=address)
        if fail:
            raise Fail(address)
        return address

    options = {"db": {"api_key": hush, "url": f"postgresql://shop:{hush}@db/shop"}}
    jobs.schedules.save("open", job=connect, every="1h", args=[hush, options])
    jobs.schedules.save("closed", job=reset, every="1h", args=[hush])
    reset.enqueue(hush, fail=True)
    drain()
    pages, twins = crawl(admin)
    everything = "".join([*pages, *(page.html for page in pages.values()), *twins])
    assert "********" in everything
    assert "this job is sensitive" in everything
    assert hush not in everything


def test_a_decrypted_number_is_hidden_in_a_jobs_data_only(admin, jobs, drain):
    masking.remember(("SECRET",), 100_000)
    echo = jobs.job(name="echo")(lambda pin, count: {pin: [pin, float(pin), count]})
    run = echo.using(priority=100_000).enqueue(100_000, 7)
    jobs.schedules.save("nightly", job=echo, cron="@daily", args=[100_000, 7], keep_last=100_000)
    drain()
    shown = admin.get(f"/runs/{run.id}")["run"]
    assert (shown["args"], shown["result"]) == ([MASK, 7], {MASK: [MASK, f"{MASK}.0", 7]})
    assert shown["priority"] == admin.get("/schedules/nightly")["schedule"]["keep_last"] == 100_000
    admin.press(admin.open("/schedules/nightly"), "Save changes", args=f'["{MASK}", 8]')
    assert jobs.schedules.get("nightly").args == [100_000, 8]


def test_pages_refuse_framing_caching_and_foreign_content(site, jobs):
    refused = site.test_client().get(f"{ROOT}/")
    jobs.admin_guard(lambda: True)
    for response in (refused, site.test_client().get(f"{ROOT}/")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["X-Frame-Options"] == "DENY"
        assert response.headers["Cache-Control"] == "no-store"


def test_a_request_over_the_limit_is_refused_and_the_largest_arguments_are_not(site, jobs, work):
    jobs.admin_guard(lambda: True)
    admin = Visitor(site)
    form = admin.open("/new-schedule?job=greet")
    refused = admin.press(form, "Add schedule", every="1h", args=f'["{"x" * 2**22}"]')
    assert refused.status == 413
    assert "over the limit of 4 MiB" in refused.text
    admin.press(form, "Add schedule", every="1h", args=f'["{"&" * 1_000_000}"]')
    assert len(jobs.schedules.get("greet").args[0]) == 1_000_000


ODD_INPUT = ["\0", "%" + "é" * 300, "-1", "9" * 30, " "]


@pytest.mark.parametrize("value", ODD_INPUT)
def test_odd_input_gets_an_answer_and_never_a_crash(admin, shop, work, value):
    run = work.greet.enqueue()
    names = ("state", "job", "name", "since", "search", "failure")
    names += ("before", "after", "limit", "period")
    paths = ("/", "/runs", "/failures", "/schedules", "/runs/all/retry", f"/runs/{run.id}")
    for path in paths:
        for name in names:
            response = admin.http.get(ROOT + path, query_string={name: value})
            assert response.status_code in (200, 400), (path, name)
    for _, url, view in every_route(shop, run_id=value, schedule_name=value, filename=value):
        assert view == "health" or admin.http.get(url).status_code < 500, url


@pytest.mark.sqlite_only
@pytest.mark.parametrize("value", ODD_INPUT)
def test_odd_input_in_the_schedule_form_gets_an_answer(admin, work, value):
    form = admin.open("/new-schedule?job=greet")
    for name in form.fields("Add schedule").keys() - {"_csrf"}:
        assert admin.press(form, "Preview", **{"every": "1h", name: value}).status == 200, name
