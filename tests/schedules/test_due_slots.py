from datetime import UTC, datetime, timedelta

import pytest

from flask_jobs import JobScheduler, current_run, job_failed
from flask_jobs.store import schedules
from tests.support import driver
from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


@pytest.fixture
def fire(shop):
    """Turns due slots into runs, and executes none."""
    client = shop.extensions["jobs"]
    return lambda: driver.fire_slots(client)


def history(jobs):
    return [(run.scheduled_for.hour, run.state, run.missed) for run in jobs.runs.list()][::-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(16, "succeeded", 3)]),
        ({"catch_up": "all"}, [(hour, "succeeded", 0) for hour in (13, 14, 15, 16)]),
        ({"catch_up": "all", "catch_up_limit": 2}, [(15, "succeeded", 2), (16, "succeeded", 0)]),
        ({"catch_up": "skip"}, [(16, "skipped", 3)]),
        ({"catch_up": "skip", "grace": "40m"}, [(16, "succeeded", 3)]),
    ],
)
def test_after_downtime_each_catch_up_mode_keeps_its_word(jobs, clock, drain, options, expected):
    jobs.hourly(print, **options)
    drain()
    clock.now += 4.5 * HOUR
    drain()
    assert history(jobs) == expected
    assert jobs.schedules.get("print").next_at.hour == 17


@pytest.mark.sqlite_only
def test_a_job_knows_its_slot_and_whether_it_is_late(jobs, clock, drain):
    facts = []

    @jobs.hourly
    def note():
        slots = (current_run.previous_slot, current_run.scheduled_for, current_run.next_slot)
        facts.append((*(slot and slot.hour for slot in slots), current_run.late))

    drain()
    for hours in (1, 1, 1.5, 2.5):
        clock.now += hours * HOUR
        drain()
    assert facts == [
        (None, 13, 14, False),
        (13, 14, 15, False),
        (14, 15, 16, True),
        (17, 18, 19, True),
    ]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("options", "states"),
    [
        ({}, ["queued", "skipped", "skipped"]),
        ({"overlap": "queue"}, ["queued"] * 3),
        ({"overlap": "queue", "catch_up_limit": 1}, ["queued", "queued", "skipped"]),
        ({"overlap": "allow"}, ["queued"] * 3),
    ],
)
def test_a_slot_that_finds_the_last_run_unfinished_follows_overlap(
    jobs, clock, drain, fire, options, states
):
    jobs.hourly(print, **options)
    drain()
    for _ in range(3):
        clock.now += HOUR
        fire()
    assert [state for _, state, _ in history(jobs)] == states


@pytest.mark.parametrize(("overlap", "at_once"), [("queue", 1), ("allow", 3)])
def test_queued_slots_go_one_at_a_time(jobs, clock, drain, fire, claim, overlap, at_once):
    jobs.hourly(print, overlap=overlap)
    drain()
    for _ in range(3):
        clock.now += HOUR
        fire()
    assert [run.slot for run in claim(4) + claim(4)] == [
        clock() - hours * 3600 for hours in (2, 1, 0)[:at_once]
    ]


def test_neither_run_now_nor_a_retry_runs_beside_a_running_slot(jobs, clock, drain, fire, claim):
    jobs.every("1h")(print)
    earlier = jobs.schedules.run_now("print")
    earlier.cancel()
    fire()
    assert len(claim(4)) == 1
    assert jobs.schedules.run_now("print").state == "skipped"
    earlier.retry()
    assert claim(4) == []


def test_a_schedules_run_is_tried_once_unless_it_asks_for_more(jobs, clock, drain):
    def broken():
        raise OSError

    jobs.every("1d", name="once")(broken)
    jobs.every("1d", name="waits", retry_in=0)(broken)
    jobs.schedules.save("own", job="once", every="1d", attempts=2, retry_in=0)
    drain()
    assert {run.schedule: run.attempts for run in jobs.runs.list(state="failed")} == {
        "once": 1,
        "waits": 5,
        "own": 2,
    }


@pytest.mark.sqlite_only
def test_a_waiting_retry_gives_way_to_the_next_slot(jobs, clock, drain):
    @jobs.every("1h", retry_in="90m")
    def sync():
        if current_run.scheduled_for.hour == 12:
            raise OSError("down")

    drain()
    clock.now += HOUR
    failed = []
    with job_failed.connected_to(lambda sender, run: failed.append(run.error)):
        drain()
    assert history(jobs) == [(12, "failed", 0), (13, "succeeded", 0)]
    assert failed == ["OSError: down"]


@pytest.mark.sqlite_only
def test_under_catch_up_all_later_slots_wait_for_a_retry(jobs, clock, drain):
    done = []

    @jobs.every("1h", retry_in="90m", catch_up="all")
    def sync():
        if (current_run.scheduled_for.hour, current_run.attempt) == (12, 1):
            raise OSError("down")
        done.append(current_run.scheduled_for.hour)

    for _ in range(3):
        drain()
        clock.now += HOUR
    assert done == [12, 13, 14]


@pytest.mark.sqlite_only
def test_pruned_history_never_refires_a_slot(jobs, clock, drain):
    jobs.every("1h")(print)
    drain()
    assert jobs.runs.discard_all() == 1
    drain()
    assert jobs.runs.list() == []


@pytest.mark.sqlite_only
def test_a_trigger_that_raises_is_logged_and_holds_up_no_other(jobs, clock, drain, caplog):
    class Flaky:
        broken = False

        def next_after(self, moment):
            if self.broken:
                raise OSError("no calendar")
            return moment + HOUR

    jobs.schedule(trigger := Flaky(), name="flaky")(print)
    jobs.hourly(print, name="sound")
    drain()
    trigger.broken = True
    clock.now += HOUR
    drain()
    assert [run.job for run in jobs.runs.list()] == ["sound"]
    assert "no calendar" in caplog.text


@pytest.mark.sqlite_only
def test_a_schedule_in_a_zone_that_this_host_lacks_stops_no_other_of_its_job(
    jobs, shop, clock, drain, caplog
):
    job = jobs.job(print)
    jobs.schedules.save("sound", job=job, cron="0 * * * *")
    record = jobs.schedules.save("far", job=job, cron="0 * * * *", timezone="Asia/Tokyo").record
    far = record._replace(edits=record.edits.replace("Asia/Tokyo", "Asia/Atlantis"))
    shop.extensions["jobs"].database.write(schedules.save, far)
    for _ in range(3):
        clock.now += HOUR
        drain()
    assert [run.schedule for run in jobs.runs.list()] == ["sound"] * 3
    assert "Asia/Atlantis" in caplog.text
    listed = shop.test_cli_runner().invoke(args=["jobs", "list"])
    assert (listed.exit_code, "Asia/Atlantis" in listed.output) == (0, True)


def test_among_ten_thousand_schedules_just_the_due_ones_fire(jobs, shop, clock, drain):
    job = jobs.job(print)
    template = jobs.schedules.save("model", job=job, every="100m", delay="101m").record
    rows = [
        template._replace(name=f"s{n}", anchor=at, next_at=at)
        for n in range(10_000)
        for at in [clock() + 60 * (n // 100 + 1)]
    ]
    shop.extensions["jobs"].database.write(
        lambda db: db.insert("schedules", template._fields, rows)
    )
    jobs.schedules.save("s0", every="1d", delay="1d")
    clock.now += timedelta(minutes=1)
    drain()
    assert {run.schedule for run in jobs.runs.list(limit=1000)} == {f"s{n}" for n in range(1, 100)}


def test_on_a_real_worker_no_job_begins_before_its_slot(jobs, start_worker):
    lateness = []

    @jobs.every("50ms", overlap="allow")
    def note():
        lateness.append(datetime.now(UTC) - current_run.scheduled_for)

    start_worker()
    wait_until(lambda: len(lateness) >= 10)
    assert min(lateness) >= timedelta(0)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("trigger", [{"cron": "0 * * * *"}, {"every": "1h", "delay": "1h"}])
def test_resuming_does_not_repeat_a_slot_after_the_clock_was_put_back(jobs, clock, fire, trigger):
    jobs.schedules.save("report", job=jobs.job(print), **trigger)
    clock.now += HOUR
    fire()
    clock.now -= timedelta(seconds=1)
    jobs.schedules.pause("report")
    assert jobs.schedules.resume("report").next_at.hour == 14


@pytest.mark.parametrize(
    ("old_code_is_live", "states"),
    [(False, ["skipped", "succeeded"]), (True, ["queued", "skipped"])],
)
def test_a_run_that_no_worker_can_take_after_a_deploy_does_not_stop_its_schedule(
    jobs, shop, make_app, database_url, clock, drain, fire, old_code_is_live, states
):
    jobs.hourly(name="sync", kwargs={"source": "ftp"})(lambda source: None)
    drain()
    clock.now += HOUR
    fire()
    clock.now += HOUR
    if old_code_is_live:
        driver.heartbeat(shop, "worker", 1).beat()
    (newer := JobScheduler()).hourly(name="sync")(lambda: None)
    deployed = make_app(database_url, newer)
    deployed.extensions["jobs"].database.clock = clock
    drain(deployed)
    assert [state for _, state, _ in history(jobs)] == states
