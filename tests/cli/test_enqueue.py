from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from flask_jobs import Fail, current_run
from flask_jobs.cli import follow
from flask_jobs.worker import rescue
from tests.support import driver


def test_with_no_worker_run_executes_that_run_and_nothing_else(jobs, cli):
    done = []

    @jobs.every("1h")
    def due():
        done.append("due")

    @jobs.job
    def count(up_to: int):
        print("noise")
        current_run.log("counting")
        current_run.progress(up_to, up_to)
        done.append(up_to)
        return up_to

    backlog = count.enqueue(1)
    jobs.schedules.list()

    result = cli("run count 3")

    assert done == [3]
    assert backlog.refresh().state == "queued"
    assert jobs.runs.list(job="due") == []
    assert "counting" in result.stderr
    assert "100% (3 of 3)" in result.stderr
    assert "succeeded" in result.stdout
    assert "Result: 3" in result.stdout
    assert cli.json("run count 4")["run"]["result"] == 4


def test_run_leaves_the_work_to_a_live_worker(jobs, cli, start_worker):
    @jobs.job(attempts=2, retry_in=0.3)
    def flaky():
        if current_run.attempt == 1:
            raise ValueError("not yet")

    @jobs.job
    def first(): ...

    start_worker()
    worker = first.enqueue().wait(30).record.worker

    shown = cli.json("run flaky")["run"]

    assert [(a["ending"], a["worker"]) for a in shown["history"]] == [
        ("failed", worker),
        ("succeeded", worker),
    ]


def test_run_also_executes_the_run_that_its_job_waits_for(jobs, cli):
    echo = jobs.job(repr)

    @jobs.job
    def report():
        return echo.using(delay=0.05).enqueue(1).wait(20).result

    other = echo.enqueue(2)
    assert cli.json("run report")["run"]["result"] == "1"
    assert other.refresh().state == "queued"


def test_run_takes_a_schedules_own_arguments(jobs, cli):
    @jobs.job
    def greet(name):
        return f"hello {name}"

    jobs.schedules.save("morning", job=greet, cron="0 8 * * *", args=["you"], enabled=False)

    shown = cli.json("run morning")["run"]

    assert (shown["schedule"], shown["result"]) == ("morning", "hello you")
    assert "Run its job, greet" in cli("run morning me", code=2).stderr
    assert "Did you mean 'morning'?" in cli("run mornin", code=1).stderr


def test_run_exits_by_how_the_run_ended(jobs, cli):
    @jobs.job
    def hopeless():
        raise Fail("no such order")

    @jobs.job(retry_in="1h")
    def later():
        raise ValueError("busy")

    @jobs.job
    def slow():
        current_run.sleep("1h")

    assert "no such order" in cli("run hopeless", code=1).stdout
    assert "Its next attempt is due in" in cli("run later", code=3).stdout
    assert cli.json("run slow --timeout 0.3s", code=3)["run"]["state"] == "queued"


def test_a_run_that_overlap_skips_is_no_success(jobs, cli):
    @jobs.daily
    def nightly(): ...

    cli("run nightly --no-wait")

    assert "still waiting to start" in cli("run nightly", code=1).stdout


def test_enqueue_takes_the_options_of_using(jobs, shop, cli):
    shop.config["JOBS_TIMEZONE"] = "Europe/Berlin"

    @jobs.job
    def report(): ...

    line = "enqueue report --at '2040-01-31 09:00' --queue slow --priority 5 --name 'Q1 report'"
    run = jobs.runs.get(cli(line).stdout)

    assert run.run_at == datetime(2040, 1, 31, 8, tzinfo=UTC)
    assert (run.queue, run.priority, run.name) == ("slow", 5, "Q1 report")
    assert f"held by run {run.id}" in cli(line, code=1).stderr
    assert "clocks" in cli("enqueue report --at '2040-03-25 02:30'", code=2).stderr
    assert [cli.json("enqueue report --unique")["duplicate"] for _ in "ab"] == [False, True]


def test_send_types_a_message_for_its_consumer_and_warns_if_there_is_none(jobs, cli):
    @jobs.consumer("thumbnails")
    def shrink(image_id: int): ...

    assert jobs.runs.get(cli("send thumbnails 7").stdout).args == (7,)
    assert "Did you mean 'thumbnails'?" in cli("send thumbnail 7").stderr


@pytest.mark.parametrize("has_claimed", [False, True])
def test_run_executes_what_a_dead_worker_was_to_take(
    jobs, cli, shop, clock, claim, monkeypatch, has_claimed
):
    jobs.job(lambda: "done", name="work", retry_in=0)
    jobs.schedules.list()
    (dead := driver.heartbeat(shop, "worker", 4)).beat()
    began, polls = follow.clock.monotonic(), []

    def wait_out_the_lease(seconds):
        if not polls:
            clock.now += timedelta(seconds=61)
            assert not has_claimed or claim(1, dead.record.id)
            time.monotonic = lambda: began + 61
        polls.append(sleep(seconds))

    sleep = follow.clock.sleep
    time = SimpleNamespace(monotonic=lambda: began, sleep=wait_out_the_lease)
    monkeypatch.setattr(follow, "clock", time)
    monkeypatch.setattr(rescue, "_TIME_TO_RECONNECT", 0)
    assert cli.json("run work")["run"]["result"] == "done"


def test_once_deadline_and_keep_failed_are_given_and_shown(jobs, cli):
    jobs.job(repr)
    line = "enqueue repr 1 --once evt_1 --deadline '2099-01-31 09:00' --keep-failed 3d"
    first, again = cli(line), cli(line)
    assert (again.stdout, "has that key" in again.stderr) == (first.stdout, True)
    shown = " ".join(cli(f"show {first.stdout}").stdout.split())
    for field in ("Once evt_1", "Deadline Sat 2099-01-31 09:00:00", "Keep failed 3d"):
        assert field in shown
