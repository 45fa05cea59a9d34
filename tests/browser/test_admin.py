"""An operator's day, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.processes import FLASK

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def field(page, label):
    return page.get_by_label(label, exact=True)


@pytest.mark.parametrize("site", ["production"], indirect=True)
def test_an_operator_gets_in_adds_edits_and_runs_a_schedule_and_watches_it(
    open_page, site, tmp_path
):
    page = open_page()
    page.goto(f"{site.root}/")
    expect(page.get_by_role("heading", name="These pages are closed")).to_be_visible()
    page.goto(site.link)
    go(page, "Schedules")
    go(page, "Add a schedule")
    field(page, "Title").fill("Nightly import")
    field(page, "Job").select_option("import_products")
    field(page, "Arguments").fill(f'["{MARKUP}"]')
    field(page, "Cron").check()
    expect(field(page, "Every")).to_be_hidden()
    field(page, "Cron line").fill("61 2 1 1 *")
    press(page, "Add schedule")
    expect(field(page, "Cron line")).to_be_focused()
    expect(field(page, "Title")).to_have_value("Nightly import")
    field(page, "Cron line").fill("30 2 29 2 *")
    expect(page.locator("#preview li")).to_have_text([re.compile(r"29 Feb 20\d\d, 02:30")] * 5)
    field(page, "Cron line").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Added the schedule import_products")

    field(page, "Title").fill("Leap import")
    press(page, "Save changes")
    expect(page.get_by_role("heading", level=1)).to_have_text("Leap import")

    press(page, "Run now")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "25.0")
    page.evaluate("window.notReloaded = true")
    (cancel := page.get_by_role("button", name="Cancel", exact=True)).focus()
    (tmp_path / "after-step-1").touch()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "50.0")
    expect(page.get_by_role("log")).to_contain_text(f"Step 2 of {MARKUP}")
    expect(cancel).to_be_focused()
    (tmp_path / "after-step-2").touch()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Succeeded")
    expect(page.locator("#call")).to_contain_text(f'{{"source": "{MARKUP}"}}')
    assert page.locator("main img").count() == 0
    assert page.evaluate("window.notReloaded")

    go(page, "Runs")
    field(page, "Search").fill(MARKUP.upper())
    press(page, "Filter")
    expect(page.locator("#matches")).to_have_text("1 run matches.")

    site.server.kill()
    expect(page.locator("#live")).to_have_text("Not updating")


def test_an_operator_finds_a_failure_on_a_phone_and_retries_it(open_page, site, tmp_path):
    page = open_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.goto(site.link)
    go(page, "Schedules")
    press(page, "Run now")
    go(page, "Overview")
    go(page, "See the failures")
    expect(page.get_by_role("table")).to_contain_text("FileNotFoundError")
    (tmp_path / "report.txt").write_text("All well")
    go(page, "Retry…")
    press(page, "Retry 1 run")
    go(page, "Runs")
    expect(page.get_by_role("table")).to_contain_text("Succeeded")
    go(page, "send_report")
    expect(page.locator("#attempts .badge")).to_have_text(["Succeeded", "Failed"])

    paths = ("", "runs", "jobs", "jobs/import_products", "queues", "schedules", "workers", "config")
    for url in (page.url, *(f"{site.root}/{path}" for path in (*paths, "schedules/send_report"))):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, url
    expect(page.locator("#preview li").first).to_be_in_viewport()


def test_a_page_stays_true_through_back_double_clicks_and_other_tabs(open_page, site):
    page = open_page()
    page.goto(site.link)
    page.goto(f"{site.root}/schedules/send_report")
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.go_back()
    press(page, "Save changes")
    expect(page.get_by_role("status")).to_contain_text("(no change)")
    expect(page.locator("#preview")).to_contain_text("It is paused")

    other = page.context.new_page()
    other.goto(f"{site.root}/schedules")
    press(other, "Resume")
    expect(page.get_by_role("heading", level=1)).to_have_text("Send the report")
    expect(page.locator("#preview li")).to_have_count(5)

    field(page, "Title").fill("Send it")
    press(page, "Pause")
    expect(page.get_by_role("status")).to_contain_text("not saved yet")
    field(page, "Title").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Send it Paused")

    page.get_by_role("heading", level=1).select_text()
    expect(page.locator("#live")).to_have_text("Paused for a selection")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#live")).to_have_text("Live")

    page.get_by_role("button", name="Run now").dblclick(delay=10)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Failed")
    go(other, "Runs")
    expect(other.locator("tbody tr")).to_have_count(1)
    press(other, "Discard")
    press(other, "Discard run")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


@pytest.mark.parametrize(
    "site", [{"FLASK_JOBS_MODE": "off", "FLASK_JOBS_LEASE": "4s"}], indirect=True
)
def test_an_operator_sees_the_only_worker_die_in_a_step_and_takes_the_run_to_its_end(
    open_page, site, spawn, tmp_path
):
    (tmp_path / "report.txt").write_text("All well")
    worker, page = spawn([*FLASK, "jobs", "worker"], env=site.env), open_page()
    page.goto(site.link)
    expect(page.locator(".verdict")).to_contain_text("Work is getting done")
    run = page.context.new_page()
    run.goto(f"{site.root}/jobs/ship")
    press(run, "Run now")
    expect(run.locator("#steps .badge")).to_have_text(["Succeeded", "Running"])

    worker.kill()
    command = spawn([*FLASK, "jobs", "run", "send_report"], env=site.env)
    expect(page.locator(".verdict")).to_contain_text("Needs attention")
    assert (command.wait(), "All well" in command.output) == (0, True)

    (tmp_path / "packed").touch()
    spawn([*FLASK, "jobs", "worker"], env=site.env)
    go(run, "All that wait for this")
    go(run, "Notify all…")
    field(run, "Value").fill("parcel 5")
    press(run, "Notify 1 run")
    go(run, "Runs")
    go(run, "ship")
    expect(run.locator("#call")).to_contain_text("parcel 5")
    expect(run.locator("#attempts")).to_contain_text("Lost")
    run.locator("#step-2").get_by_role("link", name="Retry from here").click()
    press(run, "Repeat 2 steps")
    expect(run.locator("#steps .badge")).to_have_text(["Succeeded", "Succeeded", "Waiting"])


@pytest.mark.parametrize("site", ["production"], indirect=True)
def test_the_pages_work_without_javascript(open_page, site):
    page = open_page(java_script_enabled=False)
    page.goto(site.link)
    go(page, "Schedules")
    go(page, "Send the report")
    field(page, "Interval").check()
    field(page, "Every").fill("3d")
    press(page, "Preview")
    expect(page.locator("#preview")).to_contain_text("Every 3 days")
    press(page, "Save changes")
    expect(page.locator(".mark")).to_have_count(1)
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "Reset")
    press(page, "Reset schedule")
    expect(page.get_by_role("status")).to_contain_text("Reset the schedule")
    expect(page.locator(".mark")).to_have_count(0)

    go(page, "Queues")
    press(page, "Pause the queue default")
    go(page, "Jobs")
    go(page, "import_products")
    field(page, "source").fill("feed.csv")
    page.get_by_role("button", name="Run now").dblclick(delay=10)
    expect(page.locator("#news")).to_contain_text("is paused")
    go(page, "Runs")
    field(page, "Search").fill("IMPORT")
    press(page, "Filter")
    go(page, "Cancel all…")
    press(page, "Cancel 1 run")
    expect(page.get_by_role("status")).to_contain_text("Cancelled 1 run")
    press(page, "Sign out")
    expect(page.get_by_role("heading")).to_have_text("Signed out")
