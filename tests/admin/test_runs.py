"""The overview, the lists of runs, and one run."""

import re
from datetime import timedelta
from itertools import combinations
from urllib.parse import urlencode

import pytest

from flask_jobs import InvalidValue, current_run
from flask_jobs.store import search


def ids_on_every_page(admin, query):
    found, before = [], ""
    while before is not None:
        page = admin.get(f"/runs?{query}&before={before}")
        found += [run["id"] for run in page["runs"]]
        before = page["before"]
    return found


@pytest.mark.sqlite_only
def test_the_overview_puts_problems_first_and_counts_what_waits(admin, work, drain):
    work.refuse.enqueue()
    drain()
    work.greet.using(queue="mail").enqueue_many([("a",), ("b",)])
    data, text = admin.get("/"), admin.open("/").text
    assert (data["counts"]["ready"], data["counts"]["failed"]) == (2, 1)
    assert [(queue["name"], queue["depth"]) for queue in data["queues"]] == [("mail", 2)]
    assert text.index("1 run has failed") < text.index("Queued") < text.index("Tidy up")


@pytest.mark.sqlite_only
def test_the_chart_is_right_after_history_is_gone(admin, jobs, work, drain, clock):
    jobs.schedules.pause("tidy")
    for pause in (timedelta(days=3), timedelta(hours=5), timedelta()):
        work.greet.enqueue_many([(), ()])
        work.refuse.enqueue()
        drain()
        clock.now += pause
    jobs.runs.discard_all()
    for period, rounds in (("hour", 1), ("day", 2), ("week", 3)):
        assert f"{2 * rounds} succeeded {rounds} failed" in admin.open(f"/?period={period}").text


@pytest.mark.sqlite_only
def test_a_since_that_is_both_a_duration_and_a_time_of_day_is_refused(jobs, shop):
    with pytest.raises(InvalidValue, match="could be a duration or a time of day"):
        jobs.runs.cancel_all(since="00:10:00")


@pytest.mark.sqlite_only
def test_since_is_read_as_on_the_command_line(admin, work):
    run = work.greet.enqueue()
    for since, expected in {"1h": [run.id], "2001-01-31 09:00": [run.id], "2999-01-31": []}.items():
        assert ids_on_every_page(admin, urlencode({"since": since})) == expected


def test_every_mix_of_filters_pages_through_just_the_matching_runs(
    admin, jobs, work, drain, monkeypatch
):
    monkeypatch.setattr(search, "STRETCH", 2)
    for n in range(42):
        job = (work.greet, work.refuse)[n % 2]
        job.using(queue=("default", "mail")[n % 3 == 0], category="abcde"[n % 5]).enqueue()
        if n == 29:
            drain()
    filters = [("job", "refuse"), ("state", "failed"), ("state", "queued"), ("category", "a")]
    filters += [("queue", "default"), ("queue", "mail")]
    for mix in (dict(mix) for size in range(4) for mix in combinations(filters, size)):
        query = "&".join(f"{name}={value}" for name, value in (mix | {"limit": 4}).items())
        assert ids_on_every_page(admin, query) == [run.id for run in jobs.runs.list(**mix)], mix


@pytest.mark.sqlite_only
def test_the_list_tells_runs_of_one_job_apart_by_their_arguments(admin, work):
    work.greet.enqueue("Ada")
    work.greet.enqueue(name="Bob")
    assert re.findall(r"greet (\(\S+)", admin.open("/runs").text) == ['(name="Bob")', '("Ada")']


@pytest.mark.sqlite_only
def test_a_search_that_is_cut_short_offers_to_go_on(admin, work, monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 1)
    wanted = work.greet.enqueue()
    work.greet.using(queue="mail").enqueue_many([()] * 12)
    page = admin.open("/runs?queue=default")
    assert "The search stopped early" in page.text
    assert admin.follow(page.link("before=")).link(wanted.id)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("upload", "Product upload"),
        ("überw", "Überweisung"),
        (" WEISUNG ", "Überweisung"),
        ("ПРИВ", "привет"),
        (r"[^\]*?.%_", r"a[^\]*?.%_z"),
    ],
)
def test_a_search_takes_any_part_of_a_name_in_any_case(admin, jobs, work, typed, found):
    for name in ("Product upload", "Überweisung", "привет", r"a[^\]*?.%_z"):
        work.greet.using(name=name).enqueue()
        jobs.schedules.save(name, job="greet", on="never")
    query = urlencode({"search": typed})
    assert [run["name"] for run in admin.get(f"/runs?{query}")["runs"]] == [found]
    assert [each["name"] for each in admin.get(f"/schedules?{query}")["schedules"]] == [found]


@pytest.mark.sqlite_only
def test_a_search_finds_a_run_by_its_id(admin, work):
    run, _ = work.greet.enqueue_many([(), ()])
    assert "Arguments" in admin.open(f"/runs?search={run.id.upper()}").text
    assert ids_on_every_page(admin, f"search={run.id[:-3]}") == [run.id]
    assert ids_on_every_page(admin, f"search={run.id[-9:]}") == []
    assert ids_on_every_page(admin, f"search={run.id[:4]}") == []


def test_the_filters_on_data_last_from_the_list_to_the_command(admin, jobs, work):
    meant = work.greet.using(meta={"tenant": 42, "plan": "a&b"}).enqueue(7)
    work.greet.using(meta={"tenant": 42}).enqueue(7)
    page = admin.open("/runs?meta=tenant=42&meta=plan=a%26b&argument=7")
    admin.press(admin.follow(page.link("all/cancel")), "Cancel 1 run")
    assert jobs.runs.list(state="cancelled") == [meant]
    assert admin.post("/runs/all/cancel?argument=7&argument=8").status_code == 400


@pytest.mark.sqlite_only
def test_a_search_says_how_many_match_and_whether_that_is_all(admin, work, monkeypatch):
    work.greet.enqueue_many([(1234,), (12345,)] * 30)
    assert "30 runs match." in admin.open("/runs?search=1234").text
    monkeypatch.setattr(search, "STRETCH", 1)
    text = admin.open("/runs?search=1234&limit=2").text
    assert "runs match so far. Older runs were not counted" in text


@pytest.mark.sqlite_only
def test_a_run_that_is_a_value_is_a_link(admin, jobs, work, drain):
    @jobs.job
    def start(earlier):
        current_run.step("first", work.refuse.enqueue)
        return work.greet.enqueue()

    earlier = work.greet.using(name="<b>first</b>").enqueue()
    run = start.enqueue(earlier)
    drain()
    page = admin.open(f"/runs/{run.id}")
    for other in (earlier, run.steps()[0].result, run.refresh().result):
        assert page.link(f"/runs/{other.id}")
    assert f"[ <b>first</b>, run {earlier.id} ]" in page.text


def test_counts_go_past_a_thousand(admin, work):
    work.greet.enqueue_many([()] * 1001)
    for path in ("/", "/runs", "/queues", "/runs/all/cancel"):
        assert re.search(r"1,001(?!\+)", admin.open(path).text), path


def test_a_run_shows_its_call_progress_messages_and_every_attempt(admin, jobs, drain):
    @jobs.job(retry_in=0)
    def flaky(path, *, dry):
        current_run.log(f"try {current_run.attempt}")
        current_run.progress(3, 4)
        return {"rows": 12 // (current_run.attempt - 1)}

    run = flaky.enqueue("a.zip", dry=True)
    drain()
    text = admin.open(f"/runs/{run.id}").text
    for part in ('["a.zip"]', '{"dry": true}', '{"rows": 12}', "3 of 4", "try 1", "try 2"):
        assert part in text
    assert "Attempt 2 Succeeded" in text
    assert "Attempt 1 Failed" in text
    assert "12 // (current_run.attempt - 1)" in text


@pytest.mark.sqlite_only
def test_a_long_log_shows_its_end_and_pages_back(admin, jobs, drain):
    @jobs.job
    def chatty():
        for n in range(1, 251):
            current_run.log(f"line {n}.")

    run = chatty.enqueue()
    drain()
    end = admin.open(f"/runs/{run.id}")
    assert ("line 250." in end.text, "line 50." in end.text) == (True, False)
    assert "line 1." in admin.follow(end.link("after=0")).text


@pytest.mark.sqlite_only
def test_a_waiting_run_says_why_it_has_not_started(admin, jobs, work):
    first = work.greet.enqueue()
    blocked = admin.open(f"/runs/{work.greet.using(after=[first]).enqueue().id}")
    assert f"once another run has succeeded. greet Queued {first.id}" in blocked.text
    assert "No worker is live." in admin.follow(blocked.link(first.id)).text
    assert "Message for photos" in admin.open(f"/runs/{jobs.send('photos', 1).id}").text


def test_workers_are_listed_and_the_mode_is_switched(admin, work, start_worker):
    assert "No worker is live" in admin.open("/workers").text
    start_worker(queues=["default"], threads=2)
    work.greet.enqueue().wait(30)
    page = admin.press(admin.open("/workers"), "Switch to request mode")
    assert "0 of 2 default" in page.text
    assert (admin.get("/workers")["switched_mode"], admin.get("/")["mode"]) == ("request", "off")
    admin.press(page, "Go back to JOBS_MODE (off)")
    assert admin.get("/workers")["switched_mode"] is None
