import pytest

from flask_jobs import Fail, current_run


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


def test_an_operator_takes_a_flow_through_its_steps(admin, shop, flow, drain):
    run = flow.enqueue()

    def page():
        drain()
        return admin.open(f"/runs/{run.id}")

    assert "receipt 7" in page().text
    assert "OSError: no <b>boxes</b>" in page().text
    flow.mend()
    admin.press(page(), "Retry from this step")
    assert "It waits for the notification 'shipped', for another" in page().text
    stale = page()
    admin.press(page(), "Notify", value='{"parcel": 5}')
    assert "It waits at 'a week'" in page().text
    assert "not at that wait now" in admin.press(stale, "End the wait").text
    admin.press(page(), "End the wait")

    assert "3 children, 1 succeeded, 1 failed" in page().text
    assert "Fail: no" in admin.follow(page().link("failures?parent=")).text
    child = admin.get(f"/runs?parent={run.id}&state=succeeded")["runs"][0]
    assert admin.open(f"/runs/{child['id']}").link(f"runs/{run.id}")
    with shop.test_request_context():
        status = shop.test_client().get(run.status_url()).json
    assert (status["progress"]["done"], status["children"]["failed"]) == (2, 1)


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
