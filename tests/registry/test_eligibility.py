"""Claiming, health, "why is it waiting" and schedules agree on who may take a run."""

from datetime import timedelta

import pytest
from celery import Celery

from flask_jobs import JobScheduler
from flask_jobs.cli import follow
from tests.support import driver

REASON = "No live worker that has 'encode' works the queue 'video'."


@pytest.fixture
def encode(jobs):
    jobs.use_celery(Celery(broker="memory://", set_as_current=False), queues=["video"])
    return jobs.job(lambda: None, name="encode", queue="video")


def test_run_gives_up_on_a_celery_queue_that_only_an_ordinary_worker_sees(
    jobs, shop, encode, start_worker, monkeypatch
):
    monkeypatch.setattr(follow, "_GIVE_UP_AFTER", 0.3)
    start_worker()
    jobs.job(repr).enqueue(1).wait(30)

    result = shop.test_cli_runner().invoke(args=["jobs", "run", "encode"])

    assert result.exit_code == 3
    assert REASON in result.stdout
    assert "this process does" not in result.stderr


def test_a_sender_that_knows_nothing_of_celery_is_told_the_same(
    jobs, make_app, database_url, encode, start_worker
):
    start_worker()
    jobs.job(repr).enqueue(1).wait(30)
    run = encode.enqueue()
    sender = make_app(database_url, JobScheduler()).extensions["jobs"]

    assert driver.reason(sender, run).text == REASON
    assert [problem.text for problem in driver.status(sender).problems] == [
        f"Runs are waiting. {REASON}"
    ]


def test_a_run_stranded_on_a_celery_queue_does_not_stop_its_schedule(jobs, shop, clock, encode):
    client = shop.extensions["jobs"]
    jobs.schedules.save("nightly", job=encode, every="1d")
    driver.fire_slots(client)
    jobs.schedules.save("nightly", job=jobs.job(print))
    clock.now += timedelta(days=1)
    jobs.schedules.list()
    driver.heartbeat(client, "worker", 1).beat()
    driver.fire_slots(client)

    assert [(run.job, run.state) for run in jobs.runs.list()] == [
        ("print", "queued"),
        ("encode", "skipped"),
    ]
