from datetime import timedelta

import pytest

from flask_jobs import Fail, current_run, job_failed
from tests.support.waiting import wait_until


@pytest.fixture
def flow(jobs, work):
    broken = [True]

    def pack():
        if broken:
            raise OSError("no <b>boxes</b>")

    @jobs.job(attempts=1)
    def flow():
        current_run.step("charge", str, "receipt 7")
        current_run.step("pack", pack)
        parcel = current_run.wait_for("shipped", timeout="9d")
        current_run.wait("a week", "7d")
        slow = work.greet.using(delay="1h").prepare()
        current_run.gather("mails", [work.greet.prepare(parcel), work.refuse.prepare(), slow])
        raise Fail("never reached")

    flow.mend = broken.clear
    return flow


@pytest.mark.sqlite_only
def test_an_operator_takes_a_flow_through_its_steps(admin, shop, flow, drain):
    run = flow.enqueue()

    def page():
        drain()
        return admin.open(f"/runs/{run.id}")

    assert "receipt 7" in page().text
    assert "OSError: no <b>boxes</b>" in page().text
    flow.mend()
    admin.press(page(), "Retry")
    assert "It waits for the notification 'shipped', for another" in page().text
    stale = page()
    admin.press(page(), "Notify", value='{"parcel": 5}')
    assert "It waits at 'a week'" in page().text
    assert "has changed since you saw it" in admin.press(stale, "End the wait").text
    admin.press(page(), "End the wait")

    assert "3 children, 1 succeeded, 1 failed" in page().text
    assert "Fail: no" in admin.follow(page().link("failures?parent=")).text
    child = admin.get(f"/runs?parent={run.id}&state=succeeded")["runs"][0]
    assert admin.open(f"/runs/{child['id']}").link(f"runs/{run.id}")
    with shop.test_request_context():
        status = shop.test_client().get(run.status_url()).json
    assert (status["progress"]["done"], status["children"]["failed"]) == (2, 1)


@pytest.mark.sqlite_only
def test_a_sensitive_job_hides_its_steps_and_notifications(admin, jobs, shop, drain):
    @jobs.job(sensitive=True, attempts=1)
    def flow():
        current_run.step("read", str, "card 4242")
        current_run.step("parse", int, current_run.wait_for("pin"))

    run = flow.enqueue()
    admin.post(f"/runs/{run.id}/notify", json={"topic": "pin", "value": "pin 4242"})
    run.notify("unread", "also 4242")
    drain()

    shown = shop.test_cli_runner().invoke(args=["jobs", "show", run.id]).output
    for text in (admin.open(f"/runs/{run.id}").text, str(admin.get(f"/runs/{run.id}")), shown):
        assert "parse" in text
        assert " 4242" not in text
    assert [step.result for step in run.steps()] == ["card 4242", "pin 4242", None]


@pytest.mark.sqlite_only
def test_a_notification_arrives_as_it_was_typed_or_stays_in_its_form(admin, jobs, drain):
    typed = {"1.10": "1.10", "12345e10": "12345e10", "007": "007", "NaN": "NaN", "-0": "-0"}
    typed |= {"1.5": 1.5, " 42 ": 42, "true": True, '"42"': "42", '{"n": 1.10}': {"n": 1.1}}
    run = jobs.job(lambda: [current_run.wait_for("x") for _ in typed], name="ask").enqueue()
    drain()
    for bad in ('{"n": 1', "[NaN]"):
        page = admin.press(admin.open(f"/runs/{run.id}"), "Notify", value=bad)
        assert (page.status, page.fields("Notify")["value"]) == (422, bad)
        assert "Nothing was sent" in page.text
    for text in typed:
        admin.press(page, "Notify", value=text)
        drain()
        page = admin.open(f"/runs/{run.id}")
    assert repr(run.refresh().result) == repr(list(typed.values()))


def test_a_workflow_shows_its_first_start_its_work_and_its_bars(
    admin, jobs, clock, drain, monkeypatch
):
    monkeypatch.setattr("flask_jobs.clock.monotonic", clock)

    def work(seconds):
        clock.now += timedelta(seconds=seconds)

    @jobs.monthly
    def report():
        current_run.step("slow", work, 12)
        current_run.wait("rest", 85)
        current_run.step("quick", work, 3)

    run = jobs.schedules.run_now("report")
    drain()
    work(85)
    drain()
    shown = admin.get(f"/runs/{run.id}")["run"]
    assert (
        shown["started_at"]
        == run.refresh().started_at.isoformat()
        < shown["steps"][2]["started_at"]
    )
    [recent] = admin.get("/schedules/report")["schedule"]["recent"]
    assert recent["seconds"] == shown["seconds"] == 15
    assert admin.get("/jobs/report")["job"]["figures"]["duration"]["p50"] == pytest.approx(15, 0.34)
    bars = [found for tag, found in admin.open(f"/runs/{run.id}").tags if tag == "rect"]
    places = [[round(float(bar[name][:-1])) for name in ("x", "width")] for bar in bars]
    assert places == [[0, 13], [12, 85], [96, 4]]


@pytest.mark.sqlite_only
def test_every_step_can_be_reached_and_one_between_tries_is_shown(admin, jobs, drain):
    @jobs.job(retry_in="1h")
    def long():
        for number in range(1, 450):
            current_run.step(f"part {number}", int)
        current_run.step("divide", divmod, 1, 0)

    run = long.enqueue()
    drain()
    page = admin.open(f"/runs/{run.id}")
    assert "divide Retrying" in page.text
    assert "failed 1 time ZeroDivisionError" in page.text
    assert "251 to 450 of 450" in page.text
    page = admin.follow(page.link("steps_before=251"))
    assert "51 to 250 of 450" in page.text
    page = admin.follow(page.link("steps_before=51"))
    assert "part 1 Succeeded" in page.text
    assert "51 to 250 of 450" in admin.follow(page.link("steps_before=251")).text


@pytest.mark.sqlite_only
def test_the_step_in_which_a_run_has_timed_out_is_shown(admin, jobs, start_worker):
    @jobs.job(timeout=0.2, attempts=1)
    def slow():
        current_run.step("hang", current_run.sleep, 60)

    start_worker()
    # On a busy machine, a run may time out before it has come to the step.
    wait_until(lambda: "hang Interrupted" in admin.open(f"/runs/{slow.enqueue().wait(30).id}").text)


def test_each_gather_has_its_own_children(admin, jobs, work, drain):
    @jobs.job
    def both():
        current_run.gather("first", [work.refuse.prepare("early")])
        current_run.gather("second", [work.refuse.prepare("late")] * 2)

    run = both.enqueue()
    drain()
    page = admin.open(f"/runs/{run.id}")
    of_first = f"?parent={run.id}&parent_step=1"
    assert "1 run matches" in admin.follow(page.link(f"runs{of_first}")).text
    assert "1 failed run in 1 group" in admin.follow(page.link(f"failures{of_first}")).text
    admin.press(admin.follow(page.link(f"retry{of_first}")), "Retry 1 run")
    assert [child.args for child in jobs.runs.list(state="queued")] == [("early",)]


def test_a_retry_from_a_step_says_what_it_repeats_and_a_plain_one_why_not(admin, jobs, drain):
    calls = []

    @jobs.job
    def order():
        for name in ("reserve", "charge"):
            current_run.step(name, calls.append, name)
            current_run.wait_for("ok")
        raise Fail("declined")

    jobs.on(job_failed, of=order, name="release")(lambda run: None)
    run = order.enqueue()
    for _ in range(2):
        run.notify("ok")
    drain()
    [listener] = jobs.runs.list(job="release")
    assert admin.open(f"/runs/{listener.id}").link(f"runs/{run.id}")
    assert "Hears of order" in admin.open("/schedules/release").text
    page = admin.open(f"/runs/{run.id}")
    assert not [form for form in page.forms if "Retry" in form["buttons"]]
    refused = admin.press(admin.open("/runs?state=failed"), "Retry")
    for text in (page.text, refused.text, admin.post("/runs/all/retry").json["message"]):
        assert 'may have undone its steps. Say where to go on, with "Retry from here"' in text

    repeats = admin.get(f"/runs/{run.id}/retry?from_step=charge")["repeats"]
    assert [step["name"] for step in repeats] == ["charge", "ok"]
    assert admin.post(f"/runs/{run.id}/retry", json={"from_step": "chrage"}).status_code == 404
    second_wait = admin.follow(page.link("step=4"))
    assert "needs a new notification" in second_wait.text
    admin.press(second_wait, "Repeat 1 step")
    run.notify("ok")
    drain()
    assert calls == ["reserve", "charge"]
    assert admin.follow(page.link("step=1")).status == 409
    admin.post(f"/runs/{run.id}/retry", json={"from_step": "charge"})
    drain()
    assert calls == ["reserve", "charge", "charge"]


@pytest.fixture
def pay(jobs):
    return jobs.job(lambda: [current_run.wait_for("approved") for _ in range(2)], name="pay")


@pytest.mark.sqlite_only
def test_two_people_who_approve_one_payment_do_not_release_the_next(admin, pay, drain):
    run = pay.enqueue()
    drain()
    first, *others = (admin.open(f"/runs/{run.id}") for _ in range(3))
    admin.press(first, "Notify", value="Ann")
    for other in others:  # Before the run has woken, and at its next wait.
        assert admin.press(other, "Notify", value="Bo").status == 409
        drain()
    for _ in range(2):
        admin.post(f"/runs/{run.id}/notify", json={"topic": "other", "once": "evt_1"})
    drain()
    shown = admin.get(f"/runs/{run.id}")["run"]
    assert (shown["waits_at_step"], len(shown["notifications"])) == (2, 1)


def test_notify_all_answers_only_the_waits_that_were_counted(admin, jobs, pay, drain):
    moved, *counted = (pay.enqueue() for _ in range(3))
    drain()
    waiting = admin.follow(admin.open(f"/runs/{moved.id}").link("waiting_for=approved"))
    page = admin.follow(waiting.link("all/notify"))
    refused = admin.press(page, "Notify 3 runs", value="{bad")
    assert (refused.status, refused.fields("Notify 3 runs")["value"]) == (422, "{bad")
    moved.notify("approved", "early")
    late = pay.enqueue()
    drain()
    done = admin.press(page, "Notify 3 runs", value="1.10")
    assert "Notified 2 runs. 1 run no longer matched." in done.text
    drain()
    assert admin.post("/runs/all/notify", json={"value": 7}).status_code == 400
    assert admin.post("/runs/all/notify?waiting_for=approved", json={"value": 7}).json["count"] == 4
    drain()
    results = [run.refresh().result for run in (moved, *counted, late)]
    assert results == [["early", 7], ["1.10", 7], ["1.10", 7], None]
