from datetime import timedelta
from functools import partial

import pytest
import sqlalchemy as sa

from flask_jobs import JobScheduler, current_run
from flask_jobs.hosts.standalone import tick
from flask_jobs.lifecycle import fan_outs
from flask_jobs.monitoring.slow_checks import aliases_in_use
from flask_jobs.worker.background import Round
from tests.support import driver
from tests.support.waiting import wait_until


@pytest.mark.sqlite_only
def test_an_app_that_never_imported_its_jobs_is_told_so(jobs, shop):
    client = shop.extensions["jobs"]
    driver.heartbeat(client, "worker", 4).beat()
    assert [problem.text for problem in driver.status(client).problems] == [
        "No jobs are registered."
    ]
    jobs.job(repr)
    assert driver.status(client).problems == []


def faults(app):
    return [problem.fault for problem in driver.status(app).problems]


def test_a_schedule_is_overdue_while_its_last_success_is_too_old(jobs, shop, clock, drain):
    client, is_broken = shop.extensions["jobs"], []

    @jobs.hourly(expect_within="150m", keep_last=1)
    def report():
        if is_broken:
            raise ValueError

    def after_an_hour():
        clock.now += timedelta(hours=1)
        drain()
        driver.prune(client)
        return "overdue" in faults(shop)

    assert not any(after_an_hour() for _ in range(4))
    jobs.schedules.run_now("report").cancel()  # Later history, beyond which the success is kept.
    is_broken.append(True)
    assert [after_an_hour() for _ in range(3)] == [False, False, True]
    is_broken.clear()
    assert not after_an_hour()


def test_a_switch_does_not_make_a_process_that_is_off_healthy(jobs, make_app, database_url):
    jobs.job(repr)
    client = make_app(database_url, JOBS_MODE="off").extensions["jobs"]
    client.switch_mode("request")
    assert (driver.status(client).mode, faults(client.app)) == ("off", ["no_worker"])


@pytest.mark.sqlite_only
def test_a_late_heartbeat_is_shown_as_late(jobs, shop, clock):
    driver.heartbeat(shop, "worker", 4).beat()
    doctor = partial(shop.test_cli_runner().invoke, args=["jobs", "doctor"])
    assert " working " in doctor().output
    clock.now += timedelta(seconds=12)
    assert " late " in doctor().output


@pytest.mark.sqlite_only
@pytest.mark.parametrize("work", ["ready", "delayed", "orphaned", "fan-out"])
def test_any_work_is_late_once_the_ticks_have_stopped(jobs, shop, clock, claim, work):
    client, job = shop.extensions["jobs"], jobs.job(repr)
    tick(client)
    clock.now += timedelta(seconds=1)
    run = job.using(delay={"delayed": "1s", "fan-out": "1d"}.get(work, 0)).enqueue(1)
    if work == "fan-out":
        client.database.write(fan_outs.add, [run.id], fan_outs.Action.WAKE)
    assert faults(shop) == []
    if work == "orphaned":
        claim(1)
    clock.now += timedelta(seconds=62)
    assert faults(shop) == ["no_worker"]
    job.pause()
    assert faults(shop) == ([] if work in ("ready", "delayed") else ["no_worker"])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("queue", "expected"), [("default", []), ("other", ["no_worker"])])
def test_a_backlog_is_not_late_while_ticks_work_its_queue(jobs, shop, clock, queue, expected):
    jobs.job(repr, rate="1/h").enqueue_many([(1,), (2,)])
    clock.now += timedelta(minutes=5)
    tick(shop.extensions["jobs"], queues=[queue])
    clock.now += timedelta(seconds=65)
    assert faults(shop) == expected
    clock.now += timedelta(seconds=60)
    assert faults(shop) == ["no_worker"]


@pytest.mark.sqlite_only
def test_resuming_a_queue_excuses_only_its_own_wait(jobs, shop, clock):
    tick(shop.extensions["jobs"])
    clock.now += timedelta(seconds=1)
    jobs.job(repr).enqueue(1)
    clock.now += timedelta(minutes=5)
    for queue, expected in [("other", ["no_worker"]), ("default", [])]:
        jobs.queues.pause(queue)
        jobs.queues.resume(queue)
        assert faults(shop) == expected


@pytest.mark.sqlite_only
def test_a_command_that_executes_one_run_is_not_taken_for_the_fleet(jobs, shop):
    other = jobs.job(repr)

    @jobs.job
    def look():
        other.enqueue(1)
        return faults(shop)

    tick(shop.extensions["jobs"])
    shop.test_cli_runner().invoke(args=["jobs", "run", "look"])
    assert [run.result for run in jobs.runs.list(job=look)] == [[]]


def test_doctor_names_waiting_runs_that_a_dropped_alias_strands(jobs, shop, make_app, database_url):
    run = jobs.job(repr, name="onboard").using(delay="3d").enqueue(1)

    def output_of(aliases, *command):
        renamed = JobScheduler()
        renamed.job(repr, name="welcome", aliases=aliases)
        app = make_app(database_url, renamed)
        (heartbeat := driver.heartbeat(app, "worker", 4)).beat()
        with app.app_context():
            output = app.test_cli_runner().invoke(args=["jobs", *command]).output
        heartbeat.sign_off()
        return " ".join(output.split())

    stranded = "No live worker has code for the job 'onboard'."
    assert "Aliases in use onboard" in (with_alias := output_of(["onboard"], "doctor"))
    assert "No problems found." in with_alias
    assert f"1 waiting run will not start when due. {stranded}" in output_of([], "doctor")
    assert stranded in output_of([], "show", run.id)


@pytest.mark.sqlite_only
def test_a_tick_that_never_ends_does_not_hide_what_has_come_due(jobs, shop, clock):
    jobs.job(repr).using(delay="1m").enqueue(1)
    for minutes, expected in [(5, []), (2, ["stalled"])]:
        clock.now += timedelta(minutes=minutes)
        driver.heartbeat(shop, "tick", 4).beat()
        assert faults(shop) == expected


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("host", "expected"), [("b", []), ("a", ["stalled"])])
def test_only_tasks_that_could_take_a_run_count_as_movement(jobs, shop, clock, host, expected):
    client = shop.extensions["jobs"]
    jobs.job(repr).using(host="b").enqueue(1)
    long_ago = clock()
    clock.now += timedelta(minutes=6)
    driver.heartbeat(client, "celery", 1).beat(host="b", moved_at=long_ago)
    (task := driver.heartbeat(client, "celery", 1)).beat(host=host, queues='["default"]')
    task.sign_off()
    assert faults(shop) == expected


def test_ticks_do_not_excuse_a_run_that_they_cannot_take(jobs, shop, make_app, database_url, clock):
    jobs.job(repr).enqueue(1)
    clock.now += timedelta(minutes=5)
    cron = make_app(database_url, JobScheduler()).extensions["jobs"]
    cron.database.clock = clock
    tick(cron)
    assert faults(shop) == ["no_worker"]


@pytest.mark.parametrize("use", ["schedule", "pause"])
def test_a_schedule_or_a_pause_keeps_an_alias_in_use(jobs, shop, make_app, database_url, use):
    old, renamed = jobs.job(repr, name="onboard"), JobScheduler()
    renamed.job(repr, name="welcome", aliases=["onboard"])
    client = make_app(database_url, renamed).extensions["jobs"]
    assert aliases_in_use(client) == []
    if use == "pause":
        old.pause()
    else:
        jobs.schedules.save("nightly", job=old, cron="0 3 * * *", args=[1])
    assert aliases_in_use(client) == ["onboard"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("queue", "expected"), [("video", []), ("other", ["stalled"])])
def test_a_celery_task_moves_the_queues_that_share_its_pool(jobs, shop, clock, queue, expected):
    client, long_ago = shop.extensions["jobs"], clock()
    jobs.job(repr).enqueue(1)
    clock.now += timedelta(minutes=6)
    driver.heartbeat(client, "celery", 1).beat(queues='["default", "video"]', moved_at=long_ago)
    driver.heartbeat(client, "celery", 1).beat(queues=f'["{queue}"]', moved_at=clock())
    assert faults(shop) == expected


def a_worker_is_live(app):
    driver.heartbeat(app, "worker", 4).beat()


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (lambda: current_run.wait_for("confirmed"), ["stalled"]),
        (lambda: current_run.wait_for("confirmed", "30d"), ["stalled"]),
        (lambda: current_run.wait("settling", "3d"), []),
    ],
)
@pytest.mark.parametrize("is_in_a_child", [False, True])
def test_a_run_that_waits_for_an_answer_must_not_hold_up_its_schedule_unseen(
    jobs, shop, clock, drain, wait, expected, is_in_a_child
):
    child = jobs.job(wait, name="child")

    @jobs.daily(at="13:00")
    def payout():
        return current_run.gather("all", [child.prepare()]) if is_in_a_child else wait()

    found = []
    for minutes in (0, 60, 24 * 60 + 4, 2):
        clock.now += timedelta(minutes=minutes)
        drain()
        a_worker_is_live(shop)
        found.append(faults(shop))
    assert found == [[], [], [], expected]


@pytest.mark.sqlite_only
def test_a_fan_out_that_does_not_move_is_a_stall(jobs, shop, clock):
    run = jobs.job(repr).using(delay="1d").enqueue(1)
    shop.extensions["jobs"].database.write(fan_outs.add, [run.id], fan_outs.Action.WAKE)
    clock.now += timedelta(minutes=6)
    a_worker_is_live(shop)
    assert faults(shop) == ["stalled"]


@pytest.mark.sqlite_only
def test_a_weekday_schedule_is_well_until_its_next_run_has_had_time(jobs, shop, clock, drain):
    jobs.cron("0 3 * * mon-fri", expect_within="26h", name="report")(lambda: None)
    for _ in range(5):  # Until Saturday noon.
        clock.now += timedelta(days=1)
        drain()
    found = []
    for hours in (24, 16, 2):  # Sunday noon, and Monday at 4 and at 6, with no run.
        clock.now += timedelta(hours=hours)
        found.append("overdue" in faults(shop))
    assert found == [False, False, True]


@pytest.mark.sqlite_only
def test_a_duty_that_keeps_failing_shows_and_stops_no_other(jobs, shop, clock):
    jobs.job(repr)
    is_broken, done = [True], []

    def prune():
        if is_broken:
            raise ZeroDivisionError("with a secret")

    duties = Round(
        shop.extensions["jobs"], "Upkeep", {"Pruning": prune, "Other": lambda: done.append(1)}
    )

    def after_a_round():
        clock.now += timedelta(seconds=5)
        a_worker_is_live(shop)
        duties.go()
        return [(p.text, p.is_outage) for p in driver.status(shop).problems]

    assert after_a_round() == []
    assert after_a_round() == [("Pruning has kept failing for 5 s: ZeroDivisionError.", True)]
    is_broken.clear()
    assert (after_a_round(), done) == ([], [1, 1, 1])


def test_a_worker_that_cannot_read_the_outbox_is_not_healthy(jobs, shop, start_worker, tmp_path):
    shop.config["JOBS_LEASE"] = 1
    jobs.job(repr)
    (file := tmp_path / "shop.db").write_text("This is no database. " * 100)
    jobs.use_outbox(sa.create_engine(f"sqlite:///{file}"))
    start_worker()
    problems = lambda: driver.status(shop).problems  # noqa: E731
    wait_until(lambda: any("Moving runs from the outbox" in found.text for found in problems()))
    file.write_text("")
    wait_until(lambda: not problems())


@pytest.mark.sqlite_only
def test_workers_that_all_store_no_heartbeat_show_before_their_lease_ends(jobs, shop, clock):
    jobs.job(repr)
    a_worker_is_live(shop)
    clock.now += timedelta(seconds=12)
    assert faults(shop) == ["failing_duty"]
    a_worker_is_live(shop)
    assert faults(shop) == []


@pytest.mark.sqlite_only
def test_a_late_worker_is_an_outage_once_runs_wait_that_only_it_can_take(jobs, shop, clock):
    client, job = shop.extensions["jobs"], jobs.job(repr)
    jobs.schedules.list()
    driver.heartbeat(client, "worker", 4).beat(queues='["mail"]')
    clock.now += timedelta(seconds=12)
    driver.heartbeat(client, "worker", 4).beat(queues='["default"]')
    job.enqueue(1)
    assert faults(shop) == []
    assert "2 workers, 1 late" in shop.test_cli_runner().invoke(args=["jobs", "status"]).output
    run = job.using(queue="mail").enqueue(1)
    assert faults(shop) == ["failing_duty"]
    assert "may be dead" in shop.test_cli_runner().invoke(args=["jobs", "show", run.id]).output


@pytest.mark.sqlite_only
def test_a_schedule_whose_key_is_paused_is_not_overdue(jobs, shop, clock):
    report = jobs.hourly(lambda: None, name="report", key="a", expect_within="90m")
    jobs.schedules.list()
    clock.now += timedelta(hours=5)
    report.using(key="b").pause()
    assert "overdue" in faults(shop)
    report.using(key="a").pause()
    assert "overdue" not in faults(shop)
