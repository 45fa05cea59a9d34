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
