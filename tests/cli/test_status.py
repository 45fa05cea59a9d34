"""`status` and `failures`, and that the commands answer as the API does."""

import pytest

from flask_jobs import Fail
from tests.admin.visitor import Visitor
from tests.support import driver


@pytest.fixture
def charge(jobs, shop, clock, drain):
    @jobs.job
    def charge(order, status):
        raise Fail(f"Payment API: {status} for order {order}")

    shop.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    jobs.daily(name="tidy")(lambda: None)
    charge.enqueue_many([(1, 503), (2, 503), (3, 402), (4, 503), (5, 402)])
    drain()
    return charge


def test_status_shows_the_overview_with_its_workers(cli, shop, charge):
    assert "Needs attention" in cli("status").stdout
    (heartbeat := driver.heartbeat(shop, "worker", 4)).beat()
    charge.enqueue(6, 503)
    text = " ".join(cli("status").stdout.split())
    for part in ("Work is getting done", "1 ready, 5 failed", "0 succeeded, 5 failed"):
        assert part in text
    for part in (f"{heartbeat.record.id} worker working 0 of 4", "default 1", "tidy Every day"):
        assert part in text


def test_a_group_of_failures_is_listed_and_then_discarded(jobs, cli, charge):
    text = cli("failures").stdout
    assert text.index("3 runs of charge") < text.index("2 runs of charge") < text.index("402")
    assert "5 failed runs in 2 groups" in text
    option = next(line for line in text.splitlines() if "--failure" in line)
    assert "Discard 3 failed runs" in cli(f"discard {option}", input="y\n").output
    assert [run.args for run in jobs.runs.list()] == [(5, 402), (3, 402)]


def test_the_commands_print_what_the_api_answers(jobs, cli, shop, charge):
    api, [run] = Visitor(shop), jobs.runs.list(limit=1)
    driver.heartbeat(shop, "worker", 4).beat()
    for line, path in {
        "status": "/",
        "failures": "/failures",
        "runs --search 503 --limit 2": "/runs?search=503&limit=2",
        f"show {run.id}": f"/runs/{run.id}",
        "queues": "/queues",
        "next tidy": "/schedules/tidy",
    }.items():
        assert cli.json(line) == api.get(path), line
    listed = {name: api.get(f"/{name}")[name] for name in ("schedules", "jobs")}
    assert cli.json("list") == listed
    assert cli.json("doctor")["workers"] == api.get("/workers")["workers"]
    for line, path, body in [
        ("pause --job charge", "/queues/pause", {"job": "charge"}),
        ("mode request", "/mode", {"mode": "request"}),
        ("cancel --all --yes", "/runs/all/cancel", {}),
    ]:
        answer = api.post(path, json=body).json
        assert cli.json(line) | {"message": answer["message"]} == answer


def test_retry_fails_if_it_leaves_some_out(cli, charge, drain):
    for _ in range(2):
        charge.using(name="the same").enqueue(7, 500)
        drain()
    assert "1 run could not be retried" in cli("retry --all --yes", code=1).stdout


def test_tick_warns_only_of_a_queue_that_nothing_uses(jobs, cli, charge, drain, caplog):
    charge.using(queue="urgent").enqueue(7, 500)
    drain()
    jobs.runs.discard_all()
    caplog.clear()
    cli("tick --queue defualt,urgent,default")
    assert caplog.messages == [
        "No job of this app uses the queue 'defualt'. Did you mean 'default'?"
    ]
