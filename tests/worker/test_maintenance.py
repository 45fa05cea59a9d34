from datetime import timedelta

import pytest

from flask_jobs import Fail, current_run
from flask_jobs.database import transaction
from flask_jobs.model.runs import Ending
from flask_jobs.model.stats import PERIODS, Period
from flask_jobs.store import stats
from flask_jobs.worker.maintenance import Maintenance
from flask_jobs.worker.signal_sender import SignalSender
from tests.support import driver


@pytest.fixture
def tidy(shop):
    client = shop.extensions["jobs"]

    def tidy():
        maintenance = Maintenance(
            client, driver.heartbeat(client, "worker", 1), SignalSender(client)
        )
        maintenance.prune_records()
        maintenance.prune_runs(lambda: True)

    return tidy


@pytest.fixture
def work(jobs):
    @jobs.job
    def work(ok=True):
        current_run.log("hello")
        if not ok:
            raise Fail("as asked")

    return work


@pytest.mark.sqlite_only
def test_runs_stay_for_their_keep_failed_ones_ninety_days_and_unfinished_ones_for_ever(
    jobs, shop, work, clock, drain, tidy
):
    brief, usual = work.using(keep="10m").enqueue(), work.enqueue()
    failed = work.using(keep="10m").enqueue(False)
    waiting = work.using(keep=0, delay="1000d").enqueue()
    drain()
    start = clock.now
    for age, kept in [
        (timedelta(minutes=9), [waiting, failed, usual, brief]),
        (timedelta(days=6), [waiting, failed, usual]),
        (timedelta(days=89), [waiting, failed]),
        (timedelta(days=91), [waiting]),
    ]:
        clock.now = start + age
        tidy()
        assert jobs.runs.list() == kept
    assert failed.messages() == failed.history() == []


@pytest.mark.sqlite_only
def test_a_schedule_keeps_its_last_runs_however_old(jobs, work, clock, drain, tidy):
    jobs.schedules.save("monthly", job=work, every="30d", keep_last=3)
    for _ in range(5):
        clock.now += timedelta(days=30)
        drain()
        tidy()
    assert [(clock.now - run.scheduled_for).days for run in jobs.runs.list()] == [0, 30, 60]
    jobs.schedules.save("monthly", keep_last=2)
    tidy()
    assert len(jobs.runs.list()) == 2
    jobs.schedules.delete("monthly")
    tidy()
    assert len(jobs.runs.list()) == 1


def test_figures_outlast_pruning_and_folding(jobs, shop, work, clock, drain, tidy):
    database = shop.extensions["jobs"].database
    for hours in (300, 30, 3, 0):
        work.using(keep=0).enqueue_many([(True,), (True,), (False,)])
        drain()
        clock.now += timedelta(hours=hours)
        tidy()
    assert database.read(stats.total).ended == {"succeeded": 8, "failed": 4}
    hours = database.read(stats.series, Period(60, 5)).values()
    assert [figures.ended["succeeded"] for figures in hours] == [0, 2, 0, 0, 2]
    [week] = database.read(stats.grouped, PERIODS["week"], lambda job, queue: job).values()
    assert (week.ended["failed"], week.duration.runs.total(), week.wait.runs.total()) == (3, 9, 9)
    spans = database.read(lambda db: db.column("SELECT DISTINCT span FROM flask_jobs.stats"))
    assert sorted(spans) == [0, 60, 240, 2**30]


def test_emptying_covers_every_table(shop):
    database = shop.extensions["jobs"].database
    statement = {
        "sqlite": "SELECT substr(name, 12) FROM sqlite_master WHERE type = 'table'",
        "postgresql": "SELECT tablename FROM pg_tables WHERE schemaname = 'flask_jobs'",
    }[database.kind]
    assert set(database.read(lambda db: db.column(statement))) == {*transaction.TABLES, "version"}


def test_a_retry_that_was_in_two_crashes_is_not_stuck_behind_later_slots(
    jobs, shop, clock, drain, claim
):
    client = shop.extensions["jobs"]
    jobs.hourly(print, catch_up="all")
    drain()
    clock.now += timedelta(hours=2)
    driver.fire_slots(client)
    [first] = claim(1)
    clock.now += timedelta(seconds=5)
    driver.end(client, [first], Ending.FAILED, error="No.", retry_in=0)
    for _ in range(2):
        driver.end(client, claim(1), Ending.LOST)
    drain()
    assert [run.state for run in jobs.runs.list()] == ["succeeded", "succeeded"]


@pytest.mark.sqlite_only
def test_a_long_run_outlasts_the_slots_that_were_skipped_for_it(
    jobs, shop, clock, drain, claim, tidy
):
    client = shop.extensions["jobs"]
    jobs.every("1m", keep_last=2)(print)
    jobs.schedules.list()
    driver.fire_slots(client)
    [long] = claim(1)
    for _ in range(3):
        clock.now += timedelta(minutes=1)
        drain()
    clock.now += timedelta(seconds=1)
    driver.end(client, [long], Ending.SUCCEEDED)
    tidy()
    assert [run.state for run in jobs.runs.list()] == ["skipped", "succeeded"]
