"""The figures of jobs and queues, and running a job from its page or the API."""

import random
from bisect import bisect_left
from datetime import date, timedelta
from enum import Enum
from typing import Annotated, Literal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from flask_jobs import JobScheduler
from flask_jobs.model.runs import Ending
from flask_jobs.model.stats import BOUNDS, Histogram
from tests.admin.visitor import ROOT
from tests.support import driver


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


@pytest.fixture
def export(jobs):
    @jobs.job(queue="reports", timeout="90s", retry_in=["1m", "5m"])
    def export(shop_id: int, day: date, size: Size = Size.SMALL, *, dry=False, api_key="hunter22"):
        """Write the <b>day's</b> orders to a file."""
        return repr([shop_id, day, size, dry])

    return export


@pytest.fixture
def finish(shop, clock, claim):
    """`finish(wait, seconds, ending)` has the next run start and end by the database's clock."""

    def finish(wait, seconds, ending=Ending.SUCCEEDED):
        clock.now += timedelta(seconds=wait)
        [run] = claim(1)
        clock.now += timedelta(seconds=seconds)
        driver.end(shop, [run], ending)

    return finish


@pytest.fixture
def history(jobs, export, finish):
    """Ten runs, which waited 2 s and are gone. Nine took 4 s, and one took 50 s and failed."""
    for seconds, ending in [(4, Ending.SUCCEEDED)] * 9 + [(50, Ending.FAILED)]:
        export.enqueue(1, date(2030, 1, 1))
        finish(2, seconds, ending)
    assert jobs.runs.discard_all() == 10


@pytest.mark.sqlite_only
def test_the_figures_of_jobs_and_queues_outlast_their_runs(admin, history, clock):
    assert "export reports 10 1 (10%) 4 s / 50 s 2 s / 2 s" in admin.open("/jobs").text
    assert "reports 0 10 0.17 2 s / 2 s" in admin.open("/queues").text
    page = admin.open("/jobs/export")
    for part in ("Write the <b>day's</b> orders", "timeout 1m 30s", "retry_in 1m, 5m", "p95 50 s"):
        assert part in page.text
    assert "hunter22" not in page.html
    clock.now += timedelta(hours=30)
    periods = ("hour", "day", "week")
    shown = [admin.get(f"/jobs/export?period={period}") for period in periods]
    assert [data["job"]["figures"]["runs"] for data in shown] == [0, 0, 10]
    assert [sum(span["failed"] for span in data["series"]) for data in shown] == [0, 0, 1]


def test_a_percentile_is_within_a_third_of_the_true_one():
    draw, histogram = random.Random(1).lognormvariate, Histogram()
    times = sorted(draw(2, 2) for _ in range(2000))
    for seconds in times:
        histogram.add(bisect_left(BOUNDS, seconds), 1, seconds)
    for percent in (50, 95):
        assert histogram.percentile(percent) == pytest.approx(times[20 * percent - 1], rel=1 / 3)


@pytest.mark.sqlite_only
def test_metrics_are_by_job_and_queue(admin, shop, jobs, history, finish, clock):
    jobs.job(lambda: None, name="tidy")
    jobs.schedules.save("nightly", job="tidy", cron="0 3 * * *", keep_last=1)
    jobs.schedules.run_now("nightly")
    finish(0, 1)
    cancelled = jobs.schedules.run_now("nightly")
    cancelled.cancel()
    driver.prune(shop)
    assert jobs.runs.list() == [cancelled]

    families = text_string_to_metric_families(admin.http.get(f"{ROOT}/metrics").text)
    found = {
        (sample.name.removeprefix("flask_jobs_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert found["job_runs_finished_total", "export", "reports", "failed"] == 1
    assert found["runs_finished_total", "succeeded"] == 10
    bounds = ("2.5", "5.0", "60.0", "+Inf")
    buckets = [found["run_duration_seconds_bucket", "export", le, "reports"] for le in bounds]
    assert buckets == [0, 9, 10, 10]
    assert found["run_duration_seconds_sum", "export", "reports"] == 86
    assert found["run_wait_seconds_sum", "export", "reports"] == 20
    assert found["schedule_last_success_timestamp_seconds", "nightly"] == clock()


@pytest.mark.sqlite_only
def test_a_job_is_paused_and_run_from_its_page(admin, jobs, export, drain):
    page = admin.press(admin.open("/jobs/export"), "Pause")
    typed = {"arg.shop_id": " 7 ", "arg.day": "soon", "arg.size": "LARGE", "arg.dry": "true"}
    refused = admin.press(page, "Run now", **typed)
    assert (refused.status, jobs.runs.count()) == (422, 0)
    assert "it is not a date" in refused.text
    assert "is paused" in admin.press(refused, "Run now", **{"arg.day": "2030-01-31"}).text

    admin.press(admin.open("/jobs"), "Resume")
    drain()
    assert jobs.runs.list()[0].result == repr([7, date(2030, 1, 31), Size.LARGE, True])


@pytest.mark.sqlite_only
def test_the_form_keeps_what_was_typed_through_an_error_and_a_pause(admin, jobs, export):
    typed = {"arg.shop_id": "7", "arg.day": "soon", "arg.api_key": "typed key"}
    paused = admin.press(admin.press(admin.open("/jobs/export"), "Run now", **typed), "Pause")
    assert ("Paused the job" in paused.text, jobs.runs.count()) == (True, 0)
    admin.press(paused, "Run now", **{"arg.day": "2030-01-31"})
    assert jobs.runs.list()[0].kwargs["api_key"] == "typed key"


@pytest.mark.sqlite_only
def test_optional_choices_have_a_menu(admin, jobs):
    @jobs.job
    def pack(
        a: Size | None = None,
        b: Annotated[bool | None, "rush"] = True,
        c: Literal["x"] | None = None,
        d: Size | str = "",
    ): ...

    page = admin.open("/jobs/pack")
    options = [found["value"] for tag, found in page.tags if tag == "option"]
    assert options[: options.index("10m") - 1] == [
        "",
        "SMALL",
        "LARGE",
        "",
        "true",
        "false",
        "None",
        "",
        "x",
    ]
    admin.press(page, "Run now", **{"arg.a": "LARGE", "arg.b": "None", "arg.c": "x"})
    assert jobs.runs.list()[0].kwargs == {"a": Size.LARGE, "b": None, "c": "x"}


@pytest.mark.sqlite_only
def test_jobs_are_sorted_and_filtered(admin, work, export, drain):
    work.greet.enqueue_many([()] * 3)
    work.refuse.enqueue_many([()] * 2)
    drain()
    for query, names in {
        "": "export greet refuse tidy",
        "sort=runs": "greet refuse export tidy",
        "sort=failed&queue=default": "refuse greet tidy",
        "search=+RE+": "greet refuse",
    }.items():
        assert [job["name"] for job in admin.get(f"/jobs?{query}")["jobs"]] == names.split()
    page = admin.open("/jobs?search=re")
    assert "refuse default 2 2 (100%)" in page.text
    assert "search=re" in page.link("sort=wait")


@pytest.mark.sqlite_only
def test_the_form_fits_any_signature(admin, jobs, drain):
    def anything(first, /, second=2, *more: date, **named: int):
        return repr([first, second, more, named])

    jobs.job(anything, name="a/b")
    page = admin.follow(admin.open("/jobs").link("/jobs/a"))
    assert "Give a value" in admin.press(page, "Run now").text
    typed = {"arg.first": "1", "arg.more": '["2030-01-31"]', "arg.named": '{"n": "3"}'}
    admin.press(page, "Run now", **typed)
    drain()
    assert jobs.runs.list()[0].result == repr([1, 2, (date(2030, 1, 31),), {"n": 3}])


@pytest.mark.sqlite_only
def test_a_job_that_only_a_worker_has_gets_its_simple_types(
    admin, jobs, make_app, database_url, drain
):
    elsewhere = JobScheduler()

    @elsewhere.job
    def ship(zip_code: str, day: "date | None", dry_run=True):
        return repr([zip_code, day, dry_run])

    drain(worker := make_app(database_url, elsewhere))
    typed = {"arg.zip_code": "10115", "arg.day": "2030-01-31", "arg.dry_run": "no"}
    admin.press(admin.open("/jobs/ship"), "Run now", **typed)
    drain(worker)
    assert [run.result for run in jobs.runs.list()] == [repr(["10115", date(2030, 1, 31), False])]


@pytest.mark.sqlite_only
def test_the_api_enqueues_with_types_and_options(admin, jobs, export):
    call = {"job": "export", "args": ["7"], "kwargs": {"day": "2030-01-31"}, "unique": True}
    options = {"at": "2040-01-01T09:00Z", "priority": 3}
    first, second = (admin.post("/runs", json=call | options).json for _ in range(2))
    run = jobs.runs.get(first["run"]["id"])
    assert (run.args, run.kwargs, run.priority) == ((7,), {"day": date(2030, 1, 31)}, 3)
    assert (first["duplicate"], second["duplicate"], run.run_at.year) == (False, True, 2040)

    mistakes = [{"job": "exprot"}, {"args": ["x"]}, {"kwargs": {}}, {"dealy": 1}, {"session": 1}]
    statuses = [admin.post("/runs", json=call | mistake).status_code for mistake in mistakes]
    assert (statuses, jobs.runs.count()) == ([404, 400, 400, 400, 400], 1)


def test_a_job_shows_how_full_each_of_its_limits_is(admin, jobs, claim):
    shared = [
        jobs.limit("provider", concurrency=10, rate="500/m"),
        jobs.limit("tenant", concurrency=2, per_key=True),
    ]
    pull, push = (jobs.job(repr, name=name, limits=shared) for name in ("pull", "push"))
    for job, key in ((pull, "a"), (push, "a"), (push, "b")):
        job.using(key=key).enqueue(1)
    assert len(claim(10)) == 3
    for path in ("/jobs/pull", "/queues"):
        text = admin.open(path).text
        assert "provider 3 of 10 running, 3 of 500/m started" in text
        assert "tenant 2 of 2 running, for its fullest key" in text
    assert admin.get("/jobs/pull")["job"]["options"]["limits"] == ["provider", "tenant"]


def test_a_run_shows_its_once_deadline_and_keep_failed(admin, work, clock, drain):
    call = {"job": "greet", "once": "evt_1", "deadline": "1h", "keep_failed": "3d"}
    run = admin.post("/runs", json=call).json["run"]
    text = admin.open(f"/runs/{run['id']}").text
    assert "Once evt_1 If it fails Kept for 3d" in text
    assert ("Deadline" in text, run["deadline"]) == (True, "2030-01-07T13:00:00+00:00")
    drain()
    assert "has that key, and its state is succeeded" in admin.post("/runs", json=call).text
